"""The ATC studies on DMControl and in first-person worlds: their runs, their refusals, and their targets."""

import importlib.util
from collections import Counter

import pytest
import torch
from PIL import Image

from atari_pb import UserError, load_policy
from atari_pb.config.loading import load_settings, read_yaml
from atari_pb.config.settings import STUDY_SECTIONS
from atari_pb.cost.plan import describe
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.encoder_file import save_encoder
from atari_pb.report.notes import study_note
from atari_pb.report.reports import Reports
from atari_pb.study.study import STUDIES
from atari_pb.suites import DEFAULT_OBSERVATIONS, TASKS
from atari_pb.suites.control import rendering
from tests.support.jobs import workflow
from tests.support.studies import ROOT, Project, cli, names_in, read_csv, study

pytestmark = pytest.mark.usefixtures("quick_starts")

FIGURES = {
    "atc_control": {"arms", "objectives", "multi_task", "shift"},
    "atc_first_person": {"arms", "objectives", "shift", "attention"},
}


def planned(name, scale="paper", **overrides):
    return STUDIES[name](load_settings(ROOT, {"scale": scale, **overrides}))


def test_the_dmcontrol_study_is_the_papers():
    runs = planned("atc_control", seeds=[0]).runs
    assert Counter(run.variant for run in runs) == {
        "online": 6 * 3 + 2, "own_task": 4 * 3, "all_tasks": 4, "held_out": 4,
        "image_shift": 1, "no_shift": 1, "subpixel_shift": 1,
    }  # fmt: skip
    specs = {(run.variant, run.method.name, run.task.game.split("_")[0]): run.job.spec for run in reversed(runs)}
    cheetah = specs["online", "detached", "cheetah"]
    assert (cheetah.training.lr, cheetah.training.batch_size, cheetah.contrast.updates) == (2e-4, 512, 2)
    lengths = {key: spec.training.steps - 10_000 for key, spec in specs.items()}
    assert [lengths["online", "rad_sac", task] for task in ("cartpole", "ball", "walker")] == [37_500, 75_000, 250_000]
    assert [lengths["own_task", "vae_t", task] for task in ("cheetah", "walker")] == [250_000, 250_000]
    for run in (run for run in runs if run.method.objective):
        data = [job.trained for job in run.encoder.inputs["slices"]]
        assert {(spec.training.steps, spec.training.learning_starts, spec.frozen) for spec in data} == {
            (50_000, 5000, False)
        }
        assert len(data) == (4 if run.variant in ("all_tasks", "held_out") else 1)
        assert (run.encoder.spec.updates, run.seen_in_pretraining) == (50_000, run.variant != "held_out")
    assert len({run.encoder for run in runs if run.variant in ("all_tasks", "held_out")}) == 1


def test_the_first_person_study_is_the_papers():
    runs = planned("atc_first_person", seeds=[0]).runs
    specs = {(run.method.name, run.task.game[:7]): run.job.spec for run in runs if run.variant == "online"}
    arms = {name: (spec.frozen, spec.contrast and spec.contrast.updates) for (name, _), spec in specs.items()}
    assert arms == {
        "ppo": (False, None), "auxiliary": (False, 2), "detached": (True, 2), "prioritised": (True, 2),
        "doubled": (True, 4),
    }  # fmt: skip
    assert {name for (name, _), spec in specs.items() if spec.contrast and spec.contrast.prioritised} == {"prioritised"}
    assert [specs["ppo", task].training.entropy_weight for task in ("explore", "laserta")] == [0.01, 0.0003]
    assert all(run.job.spec.training.lstm for run in runs)


@pytest.mark.parametrize("scale", ["test", "demo", "small", "quick", "single_gpu", "paper"])
@pytest.mark.parametrize("name", STUDY_SECTIONS)
@pytest.mark.slow
def test_each_is_planned_at_every_scale(name, scale):
    own = planned(name, scale)
    assert names_in(Reports(own), "figures") == FIGURES[name]
    plan = describe(study(scale, methods="random", ablations=[]), [name], timing=False)
    assert "record_agent" in plan and "offline_bc" not in plan
    assert ("stand-in" in study_note(own)) == (name == "atc_first_person" and scale != "paper")


@pytest.mark.parametrize(
    ("name", "own", "message"),
    [
        ("atc_control", {"tasks": ["walker_wlak"]}, "Did you mean 'walker_walk'"),
        ("atc_control", {"tasks": ["Pong"]}, "Unknown DMControl task 'Pong'"),
        ("atc_control", {"objectives": ["bc"]}, "bc needs discrete actions"),
        ("atc_control", {"held_out_tasks": ["cartpole_swingup"]}, "cannot be in held_out_tasks too"),
        ("atc_control", {"overrides": {"emulator": {"preset": "atc"}}}, "Choose from: faithful, fast"),
        ("atc_control", {"overrides": {"online_sac": {"steps": 3}}}, "3 steps have no update"),
        ("atc_control", {"exceptions": [{"overrides": {"seeds": [5]}}]}, "cannot set seeds"),
        ("atc_first_person", {"tasks": ["basic"]}, "Did you mean 'vizdoom_basic'"),
        ("atc_first_person", {"online": {"contrast_from": 64}}, "contrast_from must be at least 226"),
        ("atc_first_person", {"overrides": {"online_ppo": {"minibatches": 3}}}, "2 environments cannot fill 3"),
    ],
)
@pytest.mark.slow
def test_mistakes_are_named_before_any_job(name, own, message):
    with pytest.raises(UserError, match=message):
        planned(name, "test", **{name: own})


def test_the_main_benchmark_learns_such_tasks_online_and_has_no_data_for_them():
    games = {"pretrain": ["finger_spin"], "finetune": ["finger_spin"]}
    settings = {"games": games, "emulator": {"preset": "fast"}, "scenarios": ["online_sac"], "ablations": []}
    assert [run.job.rule for run in study(methods="random", **settings).runs] == ["online_sac"]
    with pytest.raises(UserError, match="no data for finger_spin"):
        study(methods="atc", **settings)


def test_the_points_of_a_sweep_have_curves_of_their_own():
    swept = planned("atc_control", "test", method_settings={"atc_residual": {"sweep": {"lr": [0.1, 0.2]}}})
    assert len({label for label, _ in swept.shown["shift"]}) == 3 * 2


def test_an_encoder_enters_only_with_the_right_observations(tmp_path):
    def entered(observations):
        path = tmp_path / "mine.safetensors"
        save_encoder(path, seeded_backbone("tiny_cnn", observations, 0).state_dict(), "tiny_cnn", observations)
        mine = {"method_settings": {"mine": {"encoder": str(path)}}, "atc_control": {"objectives": ["mine"]}}
        return {run.encoder.rule for run in planned("atc_control", "test", **mine).runs if run.method.name == "mine"}

    assert entered(TASKS["walker_walk"].observations) == {"import_encoder"}
    with pytest.raises(UserError, match="made for observations of 4 x 84 x 84, not of 9 x 84 x 84"):
        entered(DEFAULT_OBSERVATIONS)


def test_without_the_extra_a_run_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "find_spec", lambda name: None)
    flow = workflow(tmp_path)
    with pytest.raises(UserError, match=r"^[^\n]*\.\[control\]'$"):
        flow.checks(flow.reports_of("atc_control").study.runs[0].job)


def test_a_config_from_before_these_studies_serves_for_the_rest(tmp_path):
    import yaml

    (tmp_path / "scales").symlink_to(ROOT / "scales")
    config = {key: value for key, value in read_yaml(ROOT / "config.yaml").items() if key not in STUDY_SECTIONS}
    del config["online_sac"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert load_settings(tmp_path, {"scale": "paper"}).online_sac == load_settings(ROOT, {"scale": "paper"}).online_sac
    settings = load_settings(tmp_path, {"scale": "test"})
    assert STUDIES["all"](settings).runs
    with pytest.raises(UserError, match="init --upgrade"):
        STUDIES["atc_control"](settings)


@pytest.mark.parametrize(("name", "engine"), [("atc_control", "dm_control"), ("atc_first_person", "vizdoom")])
@pytest.mark.slow
def test_the_target_makes_its_figures_with_a_users_objective(tmp_path, capsys, name, engine):
    if not importlib.util.find_spec(engine):
        pytest.skip(f"needs {engine}")
    mine = {"objective": str(ROOT / "examples" / "time_order.py"), "batch_size": 4}
    objectives = [*read_yaml(ROOT / "config.yaml")[name]["objectives"], "mine"]
    project = Project(tmp_path, {"scale": "test", "method_settings": {"mine": mine}, name: {"objectives": objectives}})
    project.run(name)
    assert {path.name for path in tmp_path.iterdir()} == {"overrides.yaml", "results", ".snakemake"}
    assert {path.stem for path in (project.results / name / "figures").glob("*.pdf")} == FIGURES[name]
    rows = read_csv(project.results / name / "tables" / "scores.csv")
    assert {row["method"] for row in rows} >= {*objectives, "detached"}
    assert {row["normalized_by"] for row in rows} == {"suite"}
    note = read_csv(project.results / name / "tables" / "summary.csv")[0]["note"]
    assert ("stand-in" if engine == "vizdoom" else "without shadows") in note
    assert project.planned(name) == {}

    run = project.results / rows[0]["file"]
    cli("watch", run, "--out", tmp_path / "agent.gif", "--eigencam")
    assert Image.open(tmp_path / "agent.gif").n_frames > 1
    policy, stack = load_policy(run), torch.zeros(TASKS[rows[0]["game"]].observations.shape, dtype=torch.uint8).numpy()
    assert policy(stack, 0).shape == ((1,) if engine == "dm_control" else ())
    cli(
        "status", name, "--configfile", tmp_path / "overrides.yaml", "--config", f"paths={{results: {project.results}}}"
    )
    assert "Every run is finished" in capsys.readouterr().out
