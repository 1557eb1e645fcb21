import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from atari_pb import UserError
from atari_pb.config.departures import PAPER_PROTOCOL, changed, departures, protocol_of
from atari_pb.config.loading import load_settings, read_yaml
from atari_pb.config.settings import STUDY_SECTIONS
from atari_pb.report.reports import Reports
from atari_pb.scheduling.planner import refuse_dropped_flags
from atari_pb.specs import jobs as specs
from atari_pb.study.atc.atari import atc_protocol_of
from atari_pb.study.atc.suite_study import protocol_of as suite_protocol_of
from atari_pb.study.jobs import unfinished
from atari_pb.study.study import STUDIES
from atari_pb.suites.atari.games import GAMES
from tests.support.studies import ONE_RUN, ROOT, study

pytestmark = pytest.mark.usefixtures("quick_starts")

EXAMPLE = ROOT / "examples" / "time_order.py"


def names(**overrides):
    return {f"{path.parent.name}/{path.name}" for path in study(**ONE_RUN | overrides).jobs}


def new_rules(base, **overrides):
    before = study(**ONE_RUN | base).jobs
    return Counter(job.rule for path, job in study(**ONE_RUN | base | overrides).jobs.items() if path not in before)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pretrian": {}}, "Did you mean 'pretrain'"),
        ({"pretrain": {"epoch": 3}}, "In pretrain: .*Did you mean 'epochs'"),
        ({"pretrain": {"held_out": {"rws": 3}}}, "Did you mean 'rows'"),
        ({"pretrain": {"lr:4": None}}, "space after the colon"),
        ({"pretrain": {"lr": "fast"}}, "pretrain.lr is 'fast'"),
        ({"pretrain": {"lr": -1}}, "pretrain.lr is -1.*greater than 0"),
        ({"pretrain": {"batch_size": 1.5}}, "batch_size"),
        ({"pretrain": {"batch_size": True}}, "should be a number"),
        ({"pretrain": 3}, "map of settings"),
        ({"pretrain": {"runs": [3]}}, "held_out.run is 3, which is trained on"),
        ({"methods": ["act"]}, "Did you mean 'atc'"),
        ({"methods": ["a&b"]}, "cannot be a name"),
        ({"methods": []}, "methods"),
        ({"method_settings": {"curll": {"lr": 1}}}, "Did you mean 'curl'"),
        ({"method_settings": {"atc": {"futur": 1}}}, "Did you mean 'future'"),
        ({"method_settings": {"atc": {"future": "soon"}}}, "atc.future is 'soon'"),
        ({"method_settings": {"random": {"lr": 1}}}, "not pre-trained"),
        ({"method_settings": {"a": {"like": "b"}, "b": {"like": "a"}}}, "itself"),
        ({"methods": ["x"], "method_settings": {"x": {"encoder": "nowhere.pth"}}}, "no encoder at nowhere.pth"),
        ({"methods": ["x"], "method_settings": {"x": {"objective": "nowhere.py"}}}, "no Python file at nowhere.py"),
        ({"games": {"finetune": ["Breakot"]}}, "Did you mean 'Breakout'"),
        ({"games": {"finetune": ["Qbert"]}}, "no scripted teacher"),
        ({"scale": "dem"}, "Did you mean 'demo'"),
        ({"ablations": ["resnet19"]}, "Did you mean 'resnet18'"),
        ({"variants": {"1m": {"overrides": {"play": {"episodes": 2}}}}}, "cannot set play.episodes"),
        ({"online_rl": {"steps": 5}}, "learning_starts"),
        ({"open_data": {"ppo": {"lstm": True}}}, "lstm must be false"),
        ({"emulator": {"roms": "nowhere"}}, "no such folder"),
    ],
)
@pytest.mark.slow
def test_a_mistake_names_its_cause(overrides, message):
    with pytest.raises(UserError, match=message) as raised:
        study(**overrides)
    assert "\n" not in str(raised.value)


def test_values_mean_the_same_however_they_are_typed():
    clean = names(
        pretrain={"lr": 0.0003, "rows": 100, "clip": None}, games={"finetune": ["Breakout", "Pong"]}, seeds=[0]
    )
    typed = {"lr": "3e-4", "rows": "1e2", "clip": "null", "checkpoints": ["10", "1"]}
    assert names(pretrain=typed, games={"finetune": "pong, ALE/Breakout-v5"}, seeds=0, methods="BC") == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_file_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("# café\r\nseeds: [4]\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {"seeds": [4]}


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: 1\nb: [", "line 2"), ("play: {}\nplay: {}", "line 2: 'play' is given twice"), ("- 1", "key: value")],
)
def test_a_broken_config_file_names_its_line(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_yaml(tmp_path / "a.yaml")


def test_later_layers_win_and_an_empty_scale_takes_the_default():
    settings = load_settings(ROOT, {"pretrain": {"epochs": 7}})
    assert (settings.scale, settings.pretrain.epochs, settings.pretrain.rows, settings.pretrain.clip) == (
        "demo",
        7,
        700,
        0.5,
    )
    assert load_settings(ROOT, {}, default_scale="paper").pretrain.rows == 10_000


def test_a_flag_that_snakemake_would_drop_is_refused():
    with pytest.raises(UserError, match="twice"):
        refuse_dropped_flags(["--config", "a=1", "--config", "b=2"])


@pytest.mark.slow
def test_the_stored_protocol_is_the_shipped_config():
    settings = study("paper", methods="random").settings.model_copy(
        update={"methods": tuple(read_yaml(ROOT / "config.yaml")["methods"])}
    )
    shipped = {"methods": list(settings.methods), **protocol_of(settings), **atc_protocol_of(settings)}
    for name in STUDY_SECTIONS:
        shipped[name] = suite_protocol_of(STUDIES[name](settings).settings, name)
    assert changed(json.loads(PAPER_PROTOCOL.read_text()), shipped) == {"scenarios": (None, list(settings.scenarios))}
    assert not departures(settings) and not any(plan(settings).departures for plan in STUDIES.values())


def test_departures_are_what_differs_from_the_paper():
    other = {
        "offline_bc": {"cached_views": 4},
        "method_settings": {"curl": {"stop_epoch": None}, "mine": {"like": "bc", "lr": 1}},
    }
    settings = load_settings(ROOT, {"scale": "paper", "methods": ["curl", "mine"], "jobs": {"threads": 1}, **other})
    assert departures(settings) == {"offline_bc.cached_views": (0, 4), "method_settings.curl.stop_epoch": (20, None)}


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    return Reports(study("paper", paths={"results": str(tmp_path_factory.mktemp("empty"))}))


@pytest.mark.slow
def test_the_papers_data_sets_have_their_sizes(paper):
    sizes = {name: sum(job.spec.rows for job in arm.pretraining.slices()) for name, arm in paper.study.arms.items()}
    assert sizes == dict.fromkeys(("main", "suboptimal", "expert", "resnet18"), 10**7) | {"1m": 10**6, "100m": 10**8}
    assert {
        sum(job.spec.rows for job in paper.study.main.demonstrations(task)) for task in paper.study.scored_tasks
    } == {50_000}


def test_figure_4_pulls_in_no_ablation(paper):
    jobs = unfinished(paper.needs("figures/fig4"))
    assert Counter(job.rule for job in jobs) == {
        "offline_bc": 15 * 65 * 3,
        "online_rl": 15 * 65 * 3,
        "pretrain": 12,
        "initialise": 2,
        "train_agent": 5,
        "cut": 2 * 5,  # each expert's demonstrations, and those that are held out
        **dict.fromkeys(("download", "slice"), 50 * 2 * 10 + 50 + 60 * 5),
    }
    assert max(job.spec.rows for job in jobs if job.rule == "download") == 10_000


@pytest.mark.parametrize("file", ["record_missing", "skip_missing", "released_code"])
@pytest.mark.slow
def test_the_shipped_config_files_apply(file):
    shipped = study("paper", methods=["random", "bc"], ablations=[], **read_yaml(ROOT / "configs" / f"{file}.yaml"))
    downloaded = {job.spec.game for job in shipped.jobs.values() if job.rule == "download"}
    assert len(downloaded) == (60 if file == "released_code" else 46)
    assert len(shipped.tasks) == (51 if file == "skip_missing" else 65)


def test_single_gpu_needs_only_games_that_rl_unplugged_has():
    single = study("single_gpu")
    downloaded = {job.spec.game for job in single.jobs.values() if job.rule == "download"}
    assert not downloaded & set(read_yaml(ROOT / "configs" / "skip_missing.yaml")["games"]["exclude"])
    assert Counter(GAMES[task.game].distribution for task in single.tasks) == {"id": 15, "near_ood": 6, "far_ood": 5}


def test_stored_files_keep_their_names():
    """Users' files are found by these. A change here throws their work away."""
    kept = study("paper", methods=["atc"], ablations=[], games={"finetune": ["Klax"]}, seeds=[0])
    runs = [run.job for run in kept.runs]
    encoder, demonstrations = runs[0].inputs["encoder"][0], runs[0].inputs["slices"][0]
    assert [job.name for job in (*runs, encoder, encoder.inputs["slices"][0], demonstrations)] == [
        "atc-seed0-de7affc3",
        "atc-seed0-7a152992",
        "atc-bf439749",
        "replay-run1-ckpt1-10000-ebf444f0",
        "agent-run1-last-50000-226beedb",
    ]


@pytest.mark.parametrize(
    "overrides",
    [
        {"paths": {"results": "elsewhere"}},
        {"jobs": {"threads": 9}, "compute": {"micro_batch": 3}},
        {"data": {"sources": [], "retries": 1}},
        {"report": {"bootstrap_reps": 7}},
        {"method_settings": {"atc": {"lr": 1}, "bc": {"label": "Cloning"}}},
        {"pretrain": {"checks": 3}},
    ],
)
@pytest.mark.slow
def test_what_does_not_matter_renames_nothing(overrides):
    assert names(**overrides) == names()


def test_what_matters_renames_just_what_follows_from_it(monkeypatch):
    assert new_rules({}, pretrain={"lr": 1e-5}) == {"pretrain": 1, "offline_bc": 1}
    assert new_rules({}, offline_bc={"lr": 1e-5}) == {"offline_bc": 1}
    assert new_rules({}, pretrain={"rows": 99}) == {"record_teacher": 2, "pretrain": 1, "offline_bc": 1}
    before = names()
    monkeypatch.setitem(specs.REVISIONS, "bc", 2)
    assert sorted(name[:12] for name in names() - before) == ["Breakout/bc-", "encoders/bc-"]


def test_each_pretraining_seed_has_an_encoder_and_runs_of_its_own():
    assert new_rules({"seeds": [0, 1, 2]}, pretrain={"seeds": [0, 1]}) == {"pretrain": 1, "offline_bc": 3}


def test_a_variant_shares_what_it_does_not_change():
    variant = {"methods": ["bc"], "overrides": {"offline_bc": {"lr": 0.1}}}
    assert new_rules({}, ablations=["fast"], variants={"fast": variant}) == {"offline_bc": 1}


def test_sweeps_kept_epochs_and_unfrozen_copies():
    settings = {
        "bc": {"sweep": {"lr": ["1e-4", 3e-4]}, "keep_epochs": [0.5]},
        "thawed": {"like": "bc", "frozen": False},
    }
    swept = study(**ONE_RUN | {"methods": ["bc", "thawed"], "method_settings": settings})
    encoders = {run.method.name: run.job.inputs["encoder"][0] for run in swept.runs}
    assert list(encoders) == ["bc_lr0.0001", "bc_lr0.0001_epoch0.5", "bc_lr0.0003", "bc_lr0.0003_epoch0.5", "thawed"]
    assert encoders["thawed"] is encoders["bc_lr0.0003"]
    assert encoders["bc_lr0.0001_epoch0.5"].inputs["full_run"] == (encoders["bc_lr0.0001"],)


def test_a_sweep_may_be_over_lists():
    swept = study(**ONE_RUN | {"method_settings": {"bc": {"sweep": {"betas": [[0.9, 0.95], [0.9, 0.99]]}}}})
    assert [run.method.name for run in swept.runs] == ["bc_betas0.9-0.95", "bc_betas0.9-0.99"]


@pytest.mark.slow
def test_a_users_code_renames_its_jobs_alone_and_its_comments_nothing(tmp_path):
    file = tmp_path / "mine.py"
    own = {"methods": ["mine"], "method_settings": {"mine": {"objective": str(file)}}}
    file.write_text(EXAMPLE.read_text())
    first = names(**own)
    assert {run.method.name for run in study(**ONE_RUN | own).runs} == {"random", "atc", "mine"}
    file.write_text("# a comment\n\n" + EXAMPLE.read_text().replace("Tell how many", "Say how many"))
    assert names(**own) == first
    file.write_text(EXAMPLE.read_text().replace("nn.ReLU()", "nn.GELU()"))
    assert [bool(re.search("/own_timeorder-", name)) for name in names(**own) - first] == [True, True]


def test_an_excluded_run_is_not_used():
    runs = {"offline_bc": {"runs": [1, 2]}, "data": {"exclude_runs": {"breakout": 2}}}
    assert [job.spec.run for job in study(**ONE_RUN | runs).runs[0].job.inputs["slices"]] == [1]


def test_building_a_study_loads_no_heavy_package():
    code = (
        "import sys, pathlib, atari_pb, atari_pb.cli, atari_pb.config.departures;"
        "from atari_pb.config import loading as layers; from atari_pb.scheduling import planner;"
        "planner.Planner(layers.load_settings(pathlib.Path()), cluster=False);"
        "print([name for name in ('torch', 'matplotlib', 'pandas', 'ale_py', 'snakemake') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "[]\n"
