"""Which runs share a job, what it asks for, and what becomes of the others when one fails."""

import json
import shlex

import pytest

from atari_pb.config.loading import load_settings
from atari_pb.cost.cards import card_pace
from atari_pb.cost.groups import Capacity, run_groups
from atari_pb.cost.plan import describe
from atari_pb.scheduling.planner import Planner
from atari_pb.specs.validation import merged
from atari_pb.study.sharing import delivered_path, error_path, waiting_path
from tests.support.jobs import workflow
from tests.support.studies import ONE_RUN, ROOT, Project, study

SIX = {"methods": ["random"], "seeds": [0, 1, 2], "games": {"finetune": ["Breakout", "Boxing"]}}


def sizes(planned, gb=1000, on_gpu=True, workers=1):
    return [len(group) for group in run_groups(planned, Capacity(on_gpu, gb, workers))]


def test_auto_fills_the_card_and_never_parts_shared_views():
    quick = study("quick")  # a game's views take 7.4 GB, its frames 0.35 and its three heads 0.15
    assert sorted(sizes(quick)) == [18, 30]
    assert sorted(sizes(quick, gb=40)) == [3, 15, 15, 15]
    assert set(sizes(quick, gb=1)) == {3}
    assert max(sizes(quick, workers=4)) == 12
    assert max(sizes(quick, on_gpu=False)) == 6


def test_a_number_is_kept_to_and_only_frozen_runs_of_one_encoder_step_together():
    assert set(sizes(study("quick", jobs={"runs_per_job": 1}))) == {1}
    assert set(sizes(study("quick", jobs={"runs_per_job": 7}), gb=1)) == {6}
    planned = study(
        **ONE_RUN | SIX | {"methods": ["random", "atc", "e2e_cnn"], "scenarios": ["online_rl", "online_ppo"]}
    )
    groups = run_groups(planned, Capacity(True, 1000, 0))
    assert [len(group) for group in groups] == [6, 6]
    assert all(len({(job.rule, job.spec.encoder) for job in group}) == 1 for group in groups)


def compute_of(planner, job):
    words = shlex.split(planner.command(job))
    return json.loads(words[words.index("--job") + 1])["site"]["compute"]


def test_on_a_cluster_one_job_holds_the_group_and_only_a_long_one_compiles(tmp_path):
    def planned(runs, steps=50_000):
        values = {"scale": "paper", **SIX, "scenarios": ["online_rl"], "ablations": [], "mode_change": {"games": []}}
        values |= {"jobs": {"runs_per_job": runs}, "paths": {"results": str(tmp_path)}, "online_rl": {"steps": steps}}
        planner = Planner(load_settings(ROOT, values), cluster=True)
        return planner, [run.job for run in planner.study.runs]

    (together, jobs), (alone, (single, *_)) = planned("auto"), planned(1)
    (leader,) = [job for job in jobs if together.gpu_count(job)]
    assert all(together.inputs(job, "trained_by") == [str(leader.path)] for job in jobs if job is not leader)
    assert together.placement.memory_bytes(leader) - 5e9 == pytest.approx(
        6 * (alone.placement.memory_bytes(single) - 5e9), rel=0.05
    )
    assert 3 < together.placement._minutes(leader) / alone.placement._minutes(single) < 6
    short, (job, *_) = planned(1, steps=5000)
    assert (compute_of(together, leader)["compile"], compute_of(short, job)["compile"]) == (True, False)


def test_a_clusters_job_for_a_run_that_failed_shows_its_error_and_trains_nothing(tmp_path):
    settings = workflow(tmp_path, **SIX).settings
    main = Planner(settings, cluster=True)
    first, failed, *others = (run.job for run in main.study.runs)
    for path in (
        first.path,
        error_path(main.study.site, failed.path),
        *(waiting_path(main.study.site, job.path) for job in others),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    remote, later = Planner(settings, cluster=True, remote=True), Planner(settings, cluster=True)
    assert not any("fine_tune" in remote.command(remote.job(job.path)) for job in (failed, *others))
    assert "fine_tune" in later.command(later.job(failed.path))
    later.forget_errors()
    assert not error_path(main.study.site, failed.path).exists()


@pytest.mark.parametrize(
    ("left", "finished", "forced", "trained"),
    [(waiting_path, False, False, False), (waiting_path, False, True, True), (waiting_path, True, True, True),
     (waiting_path, True, False, True), (delivered_path, False, False, True), (delivered_path, True, True, True)],
)  # fmt: skip
def test_a_deleted_or_forced_run_is_trained_again_whatever_a_job_left(tmp_path, left, finished, forced, trained):
    settings = workflow(tmp_path, **SIX).settings
    study = Planner(settings, cluster=False).study
    run = study.runs[1].job.path
    for path in (left(study.site, run), *[run] * finished):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    planner = Planner(settings, cluster=False, forced=[str(run)] * forced, targets=[str(run)])
    planner.forget_errors()
    assert left(study.site, run).exists() != trained
    if not forced:
        run.unlink(missing_ok=True)
        planner = Planner(settings, cluster=False, targets=[str(run)])
    assert ("fine_tune" in planner.command(planner.job(run))) == trained


def test_a_target_brings_no_run_that_it_does_not_need(tmp_path):
    everything = workflow(tmp_path, **SIX, jobs={"runs_per_job": 6})
    *_, fifth, sixth = (run.job for run in everything.study.runs)
    planner = Planner(everything.settings, cluster=False, targets=[str(fifth.path), str(sixth.path)])
    fifth, sixth = planner.job(fifth.path), planner.job(sixth.path)
    assert planner._company(fifth) == [fifth, sixth]
    assert planner.inputs(fifth, "slices") == planner.paths(fifth.inputs["slices"])


def test_the_overnight_scale_takes_at_most_ten_hours_by_the_plan_and_downloads_nothing():
    mine = {
        "methods": ["mine", "atc"],
        "method_settings": {"mine": {"objective": str(ROOT / "examples" / "vicreg.py")}},
    }
    planned = study("overnight", **mine)
    text = describe(planned, card=card_pace(planned.settings, "H100", None, None))
    assert 5 < float(next(line for line in text.splitlines() if line.startswith("total")).split()[-1]) <= 10
    assert "Downloads: none." in text and "train_player" not in text


@pytest.mark.parametrize("failing", [0, 4])
@pytest.mark.slow
def test_a_run_that_fails_leaves_the_others_finished_and_is_tried_again(tmp_path, failing):
    config = merged(ONE_RUN, SIX | {"scenarios": ["online_rl"], "jobs": {"runs_per_job": 6}})
    flow, project = workflow(tmp_path / "results", **config), Project(tmp_path, config | {"compute": {"device": "cpu"}})
    jobs = [run.job for run in flow.study.runs]
    (damaged := waiting_path(flow.study.site, jobs[failing].path).with_suffix("") / "state.safetensors").parent.mkdir(
        parents=True
    )
    damaged.write_text("damaged")
    targets = [str(job.path.relative_to(tmp_path)) for job in jobs]
    result = project.attempt(*targets)
    assert result.returncode and "Failed jobs: 1." in result.stdout and "is not a whole resume state" in result.stdout
    assert [job for job in jobs if not job.path.exists()] == [jobs[failing]]
    assert sum("steps " in log.read_text() for log in project.results.glob("logs/runs/*/*/*")) == 1
    assert not list(project.results.glob("resume/runs/*/*/*.json"))  # or a deleted run would come back untrained
    damaged.unlink()
    project.run(*targets)
    assert all(job.path.exists() for job in jobs)
