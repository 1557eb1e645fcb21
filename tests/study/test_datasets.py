"""`datasets` in a study: names, sizes, refusals and captions."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from atari_pb import UserError, open_slice
from atari_pb.data import npz
from atari_pb.report.collect import collect
from atari_pb.report.notes import study_note
from atari_pb.report.writer import Writer
from tests.support import mirrors
from tests.support.episodes import encoder, episode, imported, plan, pretraining_slices, save
from tests.support.jobs import make_here, workflow
from tests.support.studies import ONE_RUN, Project, names_in, read_csv

pytestmark = pytest.mark.usefixtures("quick_starts")

FILE, GOOD = "mine/Breakout/0.npz", episode(40)
VIDEO = {"observations": GOOD["observations"]}


@pytest.fixture(autouse=True)
def in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(FILE, GOOD)


def test_pretrain_dataset_changes_the_encoder_and_leaves_the_demonstrations_alone():
    own, usual = (each.study.runs[0] for each in (plan(), plan(pretrain={"dataset": None})))
    assert own.encoder.name != usual.encoder.name
    assert [job.path for job in own.job.inputs["slices"]] == [job.path for job in usual.job.inputs["slices"]]
    back = plan(method_settings={"bc": {"dataset": "teacher"}})
    assert encoder(back).name == usual.encoder.name == encoder(workflow("x", model={"backbone": "tiny_cnn"})).name


def test_names_follow_the_content_and_not_the_place_or_the_packing():
    first = encoder(plan()).name
    save("elsewhere/breakout/renamed.npz", GOOD, np.savez)
    entry = {"layout": "npz", "location": "elsewhere", "actions": "minimal"}
    other = {"datasets": {"other": entry}, "pretrain": {"dataset": "other"}}
    assert encoder(plan(**other)).name == first

    path, frames = Path("elsewhere/breakout/renamed.npz"), GOOD["observations"].copy()
    frames[20, 0, 0] ^= 1
    before = path.stat()
    save(path, GOOD, np.savez, observations=frames)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert encoder(plan(**other)).name != first

    save("mine/Breakout/1.npz", GOOD)
    assert encoder(plan()).name != first
    assert encoder(plan({"rows": 40})).name == first


def test_planning_opens_no_file_twice_and_keeps_its_names_when_the_folder_is_gone(monkeypatch):
    first = encoder(plan()).name
    monkeypatch.setattr(npz.zipfile, "ZipFile", None)
    assert encoder(plan()).name == first
    shutil.rmtree("mine")
    assert encoder(plan()).name == first
    with pytest.raises(UserError, match="mine is gone"):
        imported()


def test_a_job_stops_if_the_data_changed_after_planning():
    planner = plan()
    save(FILE, episode(40, seed=1))
    with pytest.raises(UserError, match="has changed since the workflow started"):
        pretraining_slices(planner)


def test_rows_beyond_the_data_sets_own_are_held_out_and_demonstrations_keep_their_budget():
    assert encoder(plan()).inputs["held_out"] == ()
    settings = {"pretrain": {"held_out": {"rows": 8}}, "offline_bc": {"runs": [1, 2], "rows": 6}}
    planner = plan({"rows": 25}, data={"origin": {"Breakout": "mine"}}, **settings)
    (trained,), (held_out,) = (pretraining_slices(planner, role) for role in ("slices", "held_out"))
    (shown,) = (open_slice(make_here(planner, job)) for job in planner.study.runs[0].job.inputs["slices"])
    for piece, rows in ((trained, slice(25)), (held_out, slice(25, 33)), (shown, slice(12))):
        assert np.array_equal(piece.frames, GOOD["observations"][rows])
    assert [each.source for each in planner.study.normalisers.values()] == ["borrowed"]


@pytest.mark.slow
def test_video_serves_the_objectives_that_need_nothing_else():
    save(FILE, VIDEO)
    planner = plan(methods=["atc"])
    assert make_here(planner, encoder(planner)).exists()
    with pytest.raises(UserError, match="bc needs actions, and the data set mine has none in Breakout"):
        plan(methods=["atc", "bc"])
    with pytest.raises(UserError, match="cannot give demonstrations"):
        plan(methods=["atc"], data={"origin": {"id": "mine"}})
    save(FILE, GOOD, rewards=None)
    with pytest.raises(UserError, match="dt needs rewards"):
        plan(methods=["bc", "dt"])
    save("mine/Breakout/1.npz", GOOD)
    with pytest.raises(UserError, match=f"{FILE} has no `rewards`, and mine/Breakout/1.npz has"):
        plan()


@pytest.mark.slow
def test_an_objective_of_ones_own_refuses_video_when_planned_or_else_before_its_first_step():
    save(FILE, VIDEO)
    source = (
        "from atari_pb.objectives import Window\nfrom atari_pb.objectives.bc import BC\n\n"
        "class Mine(BC):\n    def __init__(self, parts, *, steps=1):\n"
        "        super().__init__(parts)\n        self.window = Window(actions={})\n"
    )
    own = {"methods": ["own"], "baselines": [], "method_settings": {"own": {"objective": "own.py"}}}
    Path("own.py").write_text(source.format("max(steps, 1)"))
    with pytest.raises(UserError, match="own needs actions"):
        plan(**own)
    Path("own.py").write_text(source.format("1 + 0 * len(self.backbone.network)"))  # planning has no such backbone
    Path("nets.py").write_text("from torch import nn\ndef build(): return nn.Sequential(nn.Conv2d(4, 2, 14, 14))\n")
    own["model"] = {"backbone": "nets.py:build"}
    planner = plan(**own)
    with pytest.raises(UserError, match="The Breakout of mine has no actions"):
        make_here(planner, encoder(planner))


def test_each_method_has_its_own_games_sizes_and_caption():
    save("mine/Pong/0.npz", episode(25))
    save("mine/Alien/0.npz", episode(25))
    study = plan(
        methods=["random", "bc", "bc_mine"],
        method_settings={"bc_mine": {"like": "bc", "dataset": "mine", "label": "BC on mine"}},
        pretrain={"dataset": None},
        games={"pretrain": ["Boxing", "Breakout", "Pong"], "finetune": ["Boxing"]},
        ablations=["1m", "resnet18"],
        variants={name: {"methods": ["bc", "bc_mine"]} for name in ("1m", "resnet18")},
    ).study
    seen = {run.method.name: run.seen_in_pretraining for run in study.runs}
    assert seen == {"random": None, "bc": True, "bc_mine": False}
    assert [run.variant for run in study.runs if run.method.name == "bc_mine"] == ["main", "resnet18"]
    results = collect(study, study.runs)
    assert (results.variants["main"]["size"], results.variants["1m"]["size"]) == ("65 to 600", "300")
    for part in (
        "Data: scripted teachers.",
        "Pre-training of BC on mine: mine, from npz files (Breakout, Pong; 65 rows).",
        "ID games that pre-training of BC on mine did not see: Boxing.",
        "games.pretrain leaves out Alien of mine.",
        "would not change their data (1m): BC on mine.",
    ):
        assert part in results.note
    assert "npz" not in collect(study, [run for run in study.runs if run.method.name == "bc"]).note


@pytest.mark.slow
def test_data_sets_in_a_layout_of_dqn_replay_are_told_apart_from_each_other_and_from_mirrors(server):
    episodes = [mirrors.joined(mirrors.made_up_episodes([120, 150], seed=seed), padding=3) for seed in (0, 1)]
    for folder, arrays in zip((Path("a"), server.root), episodes, strict=True):
        mirrors.write_dqn_replay(folder, arrays, run=1, checkpoint=1)
    few = {"checkpoints": [1], "held_out": None}

    def planned(location):
        return plan({"layout": "dqn_replay", "location": location}, pretrain=few)

    mirror = plan(pretrain=few | {"dataset": "download"}, data={"sources": [{"layout": "dqn_replay", "location": "a"}]})
    names = {encoder(each).name for each in (planned("a"), planned(server.url), mirror)}
    assert (len(names), server.requests) == (3, [])
    assert not planned(server.url).source_checks("all")
    for location, arrays in zip(("a", server.url), episodes, strict=True):
        assert np.array_equal(pretraining_slices(planned(location))[0].frames, arrays["observation"][3:103])
    assert "mine, from dqn_replay files" in study_note(planned("a").study)
    mirrors.write_dqn_replay(Path("a"), episodes[1], run=1, checkpoint=1)
    planner = planned("a")
    assert encoder(planner).name not in names
    mirrors.write_dqn_replay(Path("a"), episodes[0], run=1, checkpoint=1)
    with pytest.raises(UserError, match="has changed since the workflow started"):
        pretraining_slices(planner)
    with pytest.raises(UserError, match="a has no run 1, checkpoint 10 of Breakout"):
        plan({"layout": "dqn_replay", "location": "a"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pretrain": {"dataset": "mien"}}, "In pretrain.dataset: .*Did you mean 'mine'"),
        ({"data": {"origin": {"Pong": "mien"}}}, "In data.origin.Pong: .*Did you mean 'mine'"),
        ({"method_settings": {"bc": {"dataset": "mien"}}}, "In method_settings.bc.dataset"),
        ({"datasets": {"Teacher": {"policy": "a.py:b"}}}, "built-in origin"),
        ({"datasets": {"a b": {"policy": "a.py:b"}}}, "cannot be a name"),
        ({"datasets": {"x": {"layout": "npz"}}}, "needs a layout and a location, or a policy"),
        ({"datasets": {"x": {"policy": "a.py"}}}, "FILE.py:FUNCTION"),
        ({"datasets": {"mine": {"policy": "a.py:b"}}}, "`layout` does not go with a policy"),
        ({"datasets": {"mine": {"epsilon": 0.1}}}, "`epsilon` does not go with npz"),
        ({"datasets": {"mine": {"location": "http://127.0.0.1:1/a"}}}, "read from a folder"),
        ({"data": {"sources": [{"layout": "npz", "location": "mine"}]}}, "Name it under `datasets`"),
        ({"data": {"origin": {"id": "mine"}}, "games": {"finetune": ["Boxing"]}}, "mine has no Boxing, only Breakout"),
        ({"data": {"origin": {"mode_change": "mine"}}, "mode_change": {"games": ["Breakout"]}}, "changed modes"),
    ],
)
@pytest.mark.slow
def test_a_wrong_setting_is_explained(settings, message):
    with pytest.raises(UserError, match=message):
        plan(**settings)


@pytest.mark.slow
def test_the_workflow_ranks_two_data_sets_and_reports_their_warnings(tmp_path):
    save("still/Breakout/0.npz", GOOD, rewards=np.zeros(40))
    config = ONE_RUN | {
        "datasets": {name: {"layout": "npz", "location": name, "actions": "minimal"} for name in ("mine", "still")},
        "method_settings": {"bc": {"sweep": {"dataset": ["mine", "still"]}}},
        "model": {"backbone": "tiny_cnn"},
        "emulator": {"max_steps": 30},
        "report": {"held_action_episodes": 0},
    }
    planner = workflow("results", **config)
    project, first = Project(tmp_path, config), planner.study.runs[0]
    (gate,) = planner.checks(first.encoder)
    project.run(gate)
    assert len(list(project.results.glob("slices/Breakout/episodes-0-40-*.slice"))) == 2
    for job in planner.study.everything:
        make_here(planner, job)
    Writer(planner.reports).write_page(["tables/scores", "tables/data", "tables/pretraining"])
    page = (project.results / "report.html").read_text()
    assert '<p class="warning">Data set still, Breakout: every reward is zero.</p>' in page
    assert "Breakout (mine); Breakout (still)" in page
    rows = read_csv(project.results / "tables" / "pretraining.csv")
    assert [(row["Data"], row["Rows"]) for row in rows if row["Data"]] == [("mine", "40"), ("still", "40")]


@pytest.mark.parametrize(
    ("origin", "steps", "beside"), [("download", 27_000, True), ("download", 300, False), ("mine", 27_000, False)]
)
def test_the_papers_methods_stand_only_beside_its_kind_of_data_and_whole_episodes(origin, steps, beside):
    save(FILE, GOOD)
    planner = plan(data={"origin": {"Breakout": origin}}, emulator={"max_steps": steps})
    assert ("beside_paper" in names_in(planner.reports)) == beside
