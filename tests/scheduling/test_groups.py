"""Which runs share a job, what it asks for, and what becomes of the others when one fails."""

import json
import re
import shlex

import pytest

from atari_pb.config.loading import load_settings
from atari_pb.cost.gpus import gpu_pace
from atari_pb.cost.groups import Capacity, run_groups
from atari_pb.cost.plan import describe
from atari_pb.migrations import move_waiting_runs
from atari_pb.scheduling.planner import Planner
from atari_pb.specs.validation import merged
from tests.support import mirrors
from tests.support.jobs import state_path, workflow
from tests.support.studies import ONE_RUN, ROOT, Project, cli, study

pytestmark = pytest.mark.usefixtures("quick_starts")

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
    leader = jobs[0]
    assert len(together.outputs(jobs)) == 1
    assert together.placement.memory_bytes(leader) - 5e9 == pytest.approx(
        6 * (alone.placement.memory_bytes(single) - 5e9), rel=0.05
    )
    assert 3 < together.placement._minutes(leader) / alone.placement._minutes(single) < 6
    short, (job, *_) = planned(1, steps=5000)
    assert (compute_of(together, leader)["compile"], compute_of(short, job)["compile"]) == (True, False)


def touch(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_a_clusters_retry_trains_what_is_left_of_the_targets_whichever_run_it_is_named_after(tmp_path):
    settings = workflow(tmp_path, **SIX).settings
    paths = [run.job.path for run in Planner(settings, cluster=True).study.runs]
    touch(paths[0], paths[2])
    remote = Planner(settings, cluster=True, remote=True, targets=list(map(str, paths[:5])))
    assert [job.path for job in remote.group(remote.job(paths[0]))] == [paths[1], paths[3], paths[4]]


def test_no_run_waits_for_the_agent_of_another_game():
    games = ["Breakout", "Boxing", "Surround", "Klax"]
    origin = dict(zip(games, ["teacher", "teacher", "expert", "record"], strict=True))
    planned = study(**ONE_RUN | SIX | {"games": {"finetune": games}, "data": {"origin": origin}})
    groups = run_groups(planned, Capacity(True, 1000, 0))
    assert sorted(sorted({job.path.parent.name for job in group}) for group in groups) == [
        ["Boxing", "Breakout"], ["Klax"], ["Surround"],
    ]  # fmt: skip
    planned = study(**ONE_RUN | SIX | {"data": {"origin": {"Boxing": "record"}}})
    assert sizes(planned, workers=0) == [3, 3]


def test_of_an_older_releases_waiting_files_only_a_run_that_never_arrived_is_kept(tmp_path):
    waiting, runs = tmp_path / "resume/runs/online_rl/Pong", tmp_path / "runs/online_rl/Pong"
    names = ("a.json", "b.own", "d.error", "e.json", "f.1/state.safetensors")
    touch(*(waiting / name for name in names), runs / "e.json")
    (runs / "e.json").write_text("newer")
    move_waiting_runs(tmp_path)
    assert {path.name: path.read_text() for path in runs.iterdir()} == {"a.json": "", "b.json": "", "e.json": "newer"}
    assert [path.name for path in waiting.iterdir()] == ["f.1"]


def test_a_target_brings_no_run_that_it_does_not_need(tmp_path):
    everything = workflow(tmp_path, **SIX, jobs={"runs_per_job": 6})
    *_, fifth, sixth = (run.job for run in everything.study.runs)
    planner = Planner(everything.settings, cluster=False, targets=[str(fifth.path), str(sixth.path)])
    fifth, sixth = planner.job(fifth.path), planner.job(sixth.path)
    assert planner.group(fifth) == [fifth, sixth]
    assert planner.inputs(fifth, "slices") == planner.paths(fifth.inputs["slices"])


def test_the_overnight_scale_takes_at_most_ten_hours_by_the_plan_and_downloads_nothing():
    mine = {
        "methods": ["mine", "atc"],
        "method_settings": {"mine": {"objective": str(ROOT / "examples" / "vicreg.py")}},
    }
    planned = study("overnight", **mine)
    text = describe(planned, gpu=gpu_pace(planned.settings, "H100", None, None))
    assert 5 < float(next(line for line in text.splitlines() if line.startswith("total")).split()[-1]) <= 10
    assert "Downloads: none." in text and "train_player" not in text


OWN_RULE = """

rule mine:
    input:
        "%s",
    output:
        "copy.json",
    shell:
        "cp {input} {output}"
"""


@pytest.mark.slow
def test_a_failed_deleted_or_forced_run_is_trained_again_and_no_other(tmp_path):
    config = merged(ONE_RUN, SIX | {"seeds": [0, 1], "jobs": {"runs_per_job": 4}, "compute": {"device": "cpu"}})
    cli("init", tmp_path)
    flow, project = workflow(tmp_path / "results", **config), Project(tmp_path, config, root=tmp_path)
    jobs = [run.job for run in flow.study.runs]
    targets = [str(job.path.relative_to(tmp_path)) for job in jobs]

    def changed_by(*arguments):
        before = [job.path.exists() and job.path.stat().st_mtime_ns for job in jobs]
        project.run(*arguments)
        return [number for number, job in enumerate(jobs) if job.path.stat().st_mtime_ns != before[number]]

    touch(damaged := state_path(flow, jobs[0]))
    result = project.attempt(*targets)
    assert result.returncode and "Failed jobs: 1." in result.stdout and "is not a whole resume state" in result.stdout
    assert [job.path.exists() for job in jobs] == [False, True, True, True]
    damaged.unlink()
    assert changed_by(*targets) == [0]
    assert changed_by(f"./{targets[2]}", "--force") == [2]

    # The marker of the job that made it is still there.
    jobs[0].path.unlink()
    with (tmp_path / "Snakefile").open("a") as snakefile:
        snakefile.write(OWN_RULE % targets[0])
    assert changed_by("mine") == [0]
    assert (tmp_path / "copy.json").read_bytes() == jobs[0].path.read_bytes()
    assert project.planned(*targets) == {}


@pytest.mark.slow
def test_a_game_whose_data_cannot_be_made_holds_up_no_other(tmp_path, monkeypatch, capsys):
    for game, rows in (("Breakout", 250), ("Boxing", 20)):
        fields = mirrors.joined(mirrors.made_up_episodes([rows]), padding=3)
        mirrors.write_dqn_replay(tmp_path / "mirror", fields, game=game, checkpoint=50)
    data = {"origin": {"id": "download"}, "sources": [{"layout": "dqn_replay", "location": str(tmp_path / "mirror")}]}
    project = Project(tmp_path, merged(ONE_RUN, SIX | {"seeds": [0], "jobs": {"runs_per_job": 2}, "data": data}))
    result = project.attempt("results/tables/scores.csv")
    assert result.returncode and "is missing: its job failed" in result.stdout, result.stdout
    assert [path.parent.name for path in project.results.glob("runs/*/*/*")] == ["Breakout"]
    monkeypatch.chdir(tmp_path)
    cli("status")
    assert re.search(r"offline_bc +1 +0 +1 +0\n", capsys.readouterr().out)
