"""The cost of a user's network is that network's own, and is said before the work starts."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from atari_pb.api import child
from atari_pb.cost.counts import footprint, rows_of
from atari_pb.cost.own_networks import with_own_networks
from atari_pb.cost.plan import describe
from atari_pb.cost.work import counted_work
from atari_pb.study.jobs import Job
from tests.support.jobs import make_here, workflow
from tests.support.studies import study

NETWORK = """
from torch import nn

def build(single: bool):
    network = nn.Conv2d(1 if single else 4, 8, 12, 12)
    network.single_frames = single
    return network
"""
FLOP = 2 * 4 * 8 * 84 * 84  # of a stack, either way


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_pong(shift=4, **entry):
    own = {"games": {"finetune": ["Pong"]}, "offline_bc": {"augmentation": {"shift": shift}}}
    return study("open", methods=["mine"], baselines=[], method_settings={"mine": entry}, **own)


@pytest.mark.parametrize(
    ("single", "shift", "stacks"),
    [
        (False, 0, 10_000 + 256 + 1000 + 48_000),  # cloned, diagnosed, held out, and played
        (True, 0, (20_000 + 2500 + 0.75 * 48_000) / 4),
        (True, 4, 10_000 + 256 + 1000 + 0.75 * 48_000 / 4),  # shifted frames are not shared
    ],
)
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_a_network_is_counted_and_timed_before_it_is_imported(single, shift, stacks):
    Path("net.py").write_text(NETWORK)
    planned = in_pong(shift, encoder="net.py:build", arguments={"single": single})
    work = with_own_networks(counted_work([[run.job for run in planned.runs]]), planned.settings, timed=True)
    parts = [part for parts in work.values() for part in parts if part.flop]
    assert sum(part.flop for part in parts) == pytest.approx(FLOP * stacks)
    assert all(part.flop_a_second > 0 for part in parts)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.usefixtures("quick_starts")
def test_the_cache_of_a_per_frame_network_holds_each_frame_once(single):
    Path("net.py").write_text(NETWORK)
    mine = {"encoder": "net.py:build", "arguments": {"single": single}}
    cloning = {"cached_views": 1, "augmentation": {"shift": 0, "intensity": 0}}
    settings = {"methods": ["mine"], "baselines": [], "method_settings": {"mine": mine}, "offline_bc": cloning}
    flow = workflow("results", **settings)
    make_here(flow, flow.study.runs[0].encoder)
    job = workflow("results", **settings).study.runs[0].job
    assert footprint(job).cache == rows_of(job) * 2 * 8 * 7 * 7  # one map for each row, either way


@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_no_hours_are_given_for_a_network_that_cannot_be_built():
    text = describe(in_pong(encoder="timm:no_such_model"))
    assert "No hours are given. The cost of mine-imported-" in text
    assert "Of the hours" not in text and "PFLOP" not in text


def test_the_time_left_starts_as_the_estimate_and_follows_the_real_pace(monkeypatch):
    planned, clock = study("open", methods=["random"], games={"finetune": ["Pong"]}), SimpleNamespace(now=0.0)
    jobs = [Job("offline_bc", Path(name), planned.runs[0].job.spec) for name in "abcde"]
    monkeypatch.setattr(child, "estimate", lambda *_: dict.fromkeys(jobs, 600.0))
    monkeypatch.setattr(child, "time", SimpleNamespace(time=lambda: clock.now))
    lines = child._progress(planned, jobs, 0)
    assert next(lines).startswith("estimate: about 50 minutes for 5 jobs")
    assert next(lines) == "0 of 5 jobs are done, about 50 minutes left"
    clock.now = 300
    assert next(lines) == "0 of 5 jobs are done, about 45 minutes left"
    clock.now = 1800  # three times the estimate, which still weighs as much as this one job
    jobs[0].path.touch()
    assert next(lines) == "1 of 5 jobs are done, about 80 minutes left"
