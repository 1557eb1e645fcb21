"""The two first-person engines: the real ViZDoom, and a fake of DMLab."""

import gc
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from atari_pb import UserError
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites import SUITES, make_env
from atari_pb.suites.vector_env import VectorEnv
from tests.support.jobs import command, make_here, make_inputs, state_path, workflow
from tests.support.studies import ROOT

needs_vizdoom = pytest.mark.skipif(not importlib.util.find_spec("vizdoom"), reason="needs the extra first_person")
EXPLORE, LASERTAG = "explore_goal_locations_small", "lasertag_three_opponents_small"


def world(name, max_steps=1000):
    return make_env(EmulatorSpec(game=name, preset="none", max_steps=max_steps))


def episode(env, seed, actions):
    frames, rewards = [env.reset(seed=seed)[0]], []
    for action in actions:
        frame, reward, ended, cut_off, _ = env.step(action)
        frames.append(frame)
        rewards.append(reward)
        if ended or cut_off:
            break
    return np.array(frames), rewards, ended, cut_off


@pytest.fixture
def lab(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "tests" / "support" / "fake_lab")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "zip").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield importlib.import_module("deepmind_lab")
    for name in ("deepmind_lab", "atari_pb.suites.first_person.dmlab"):
        sys.modules.pop(name, None)


def test_dmlab_takes_the_nine_actions_and_has_no_last_frame(lab):
    frames, rewards, ended, cut_off = episode(world(EXPLORE), 0, [*range(9), 0, 0])
    assert (frames.shape, frames.dtype, ended, cut_off) == ((11, 3, 72, 96), np.uint8, True, False)
    assert frames[:, 1, 0, 0].tolist() == [*range(0, 40, 4), 36]
    assert rewards == [4, 0, 0, 0, 0, 0, 4, 4, 0, 4]
    entries = ["yaw", "pitch", "strafe", "forward", "fire", "jump", "crouch"]
    assert [{name: value for name, value in zip(entries, row, strict=True) if value} for row in lab.actions[:9]] == [
        {"forward": 1}, {"forward": -1}, {"strafe": -1}, {"strafe": 1}, {"yaw": -20}, {"yaw": 20},
        {"yaw": -20, "forward": 1}, {"yaw": 20, "forward": 1}, {"fire": 1},
    ]  # fmt: skip
    assert episode(world(LASERTAG, 2), 0, [0] * 5)[2:] == (False, True)


def test_dmlab_compiles_a_map_once(lab):
    first, again, other = (world(EXPLORE).reset(seed=seed)[0] for seed in (2**62, 2**62, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert len(lab.compiled) == 2


def test_dmlab_opens_no_port_and_starts_quietly_without_threads(lab, capsys, monkeypatch):
    monkeypatch.delenv("LP_NUM_THREADS", raising=False)
    (env := world(EXPLORE)).reset(seed=0)
    assert (lab.sockets, capsys.readouterr().out, env._lab.render_threads) == ([], "", "0")


def test_lasertag_repeats_from_a_seed_alone_and_beside_other_engines(lab):
    alone = episode(world(LASERTAG), 1, [0] * 8)[0][1:, 2, 0, 0]
    with VectorEnv([world(LASERTAG), world(LASERTAG)]) as envs:
        envs.reset({0: 2, 1: 1})
        bots = np.array([envs.step({0: 0, 1: 0}) and envs.stacks[:, 2, 0, 0].copy() for _ in range(8)])
    assert bots[:, 1].tolist() == alone.tolist() != bots[:, 0].tolist() and len(set(alone)) > 4


def test_a_signal_that_kills_the_maps_compiler_reaches_the_job_and_is_no_failure(lab, tmp_path):
    once, asked = tmp_path / "signalled", []
    lab.compiler[:] = "sh", "-c", f"test -e '{once}' || {{ touch '{once}'; kill $PPID $$; }}"
    before = signal.signal(signal.SIGTERM, lambda number, _: asked.append(number))
    try:
        frame, _ = world(EXPLORE).reset(seed=3)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert asked == [signal.SIGTERM] and np.array_equal(frame, world(EXPLORE).reset(seed=3)[0])
    lab.compiler[:] = ["false"]
    with pytest.raises(UserError, match=f"cannot start {EXPLORE}: Failed to compile map"):
        world(EXPLORE).reset(seed=4)


def test_dmlab_asks_for_zip_where_it_runs(lab, monkeypatch):
    monkeypatch.setenv("PATH", "")
    SUITES["first_person"].require_engine(EXPLORE, here=False)
    for start in (lambda: SUITES["first_person"].require_engine(EXPLORE), world(EXPLORE).reset):
        with pytest.raises(UserError, match="needs the program zip"):
            start()


def test_forked_workers_close_their_engines(lab, tmp_path):
    with VectorEnv([world(EXPLORE) for _ in range(4)], 3) as envs:
        envs.reset(dict.fromkeys(range(4), 0))
        assert len(list(tmp_path.glob("dmlab_temp_folder_*"))) == 4
    assert not list(tmp_path.glob("dmlab_temp_folder_*"))


def test_a_forked_worker_does_not_free_its_parents_garbage(lab, tmp_path, monkeypatch):
    class Event:
        def __del__(self):
            (tmp_path / f"freed in {os.getpid()}").touch()

    monkeypatch.setattr(lab.Lab, "step", lambda *_, **__: gc.collect())
    worlds = [world(EXPLORE), world(EXPLORE)]
    gc.collect()
    event = Event()
    event.cycle = event
    del event
    with VectorEnv(worlds, 2) as envs:
        envs.reset({1: 0})
        envs.step({1: 0})
    gc.collect()
    assert [path.name for path in tmp_path.glob("freed*")] == [f"freed in {os.getpid()}"] and gc.isenabled()


@pytest.mark.slow
def test_a_run_trains_and_plays_on_dmlab(lab, tmp_path):
    own = {"tasks": [EXPLORE], "frozen_tasks": [], "arms": ["detached"]}
    flow = workflow(tmp_path, atc_first_person=own)
    run = read_run(make_here(flow, flow.reports_of("atc_first_person").study.runs[0].job))
    assert (run["engine"], run["episodes"][0]["length"]) == ("DMLab", 10)


def test_an_engine_that_takes_its_process_down_fails_clearly(lab, monkeypatch):
    monkeypatch.setenv("FAKE_LAB_DIES_UNLESS_IN", str(os.getpid()))
    with VectorEnv([world(EXPLORE), world(EXPLORE)], 2) as envs, pytest.raises(UserError, match="has died"):
        envs.reset({0: 0, 1: 1})
        envs.step({0: 0, 1: 0})


def test_the_paper_scale_asks_for_dmlab_in_one_line(tmp_path):
    flow = workflow(tmp_path, scale="paper")
    with pytest.raises(UserError, match=r"^[^\n]*need DMLab[^\n]*deepmind/lab[^\n]*configs/vizdoom.yaml$"):
        flow.checks(flow.reports_of("atc_first_person").study.runs[0].job)


@needs_vizdoom
@pytest.mark.parametrize("name", [name for name in SUITES["first_person"].tasks if name.startswith("vizdoom_")])
def test_vizdoom_repeats_an_episode_and_leaves_no_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(world(name, 30)) as env:
        actions = np.random.default_rng(0).integers(env.action_space.n, size=30)
        first, other, again = (episode(env, seed, actions) for seed in (1, 2, 1))
        assert len(env._buttons) == env.action_space.n
        assert not list(Path("/dev/shm").glob(f"*{env._game.get_instance_id()}"))
    assert first[0].shape[1:] == (3, 72, 96) and first[0].std() > 10
    assert np.array_equal(first[0], again[0]) and first[1] == again[1]
    assert not np.array_equal(first[0], other[0])
    assert not list(tmp_path.iterdir())


def engines_of(process):
    return [child for child in psutil.Process(process).children(recursive=True) if child.name() == "vizdoom"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@needs_vizdoom
@pytest.mark.slow
def test_a_job_survives_each_way_of_being_stopped(tmp_path):
    own = {"arms": ["ppo"], "frozen_tasks": []}
    settings = {"online_ppo": {"steps": 10**6}, "jobs": {"fork_server": False}, "compute": {"save_every_minutes": 1e-4}}
    flow = workflow(tmp_path, atc_first_person=own, **settings)
    job = flow.reports_of("atc_first_person").study.runs[0].job
    make_inputs(flow, job)
    state = state_path(flow, job)

    def stopped_by(stop):
        saved = state.exists() and state.stat().st_mtime_ns
        process = subprocess.Popen(command(flow, job, threads=2), stderr=subprocess.PIPE, text=True, process_group=0)
        wait_for(lambda: state.exists() and state.stat().st_mtime_ns != saved)
        engines = engines_of(process.pid)
        folders = [Path(engine.cwd()) for engine in engines]
        assert len(engines) == 2
        stop(process, engines)
        log = process.communicate(timeout=60)[1]
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in engines))
        wait_for(lambda: not any(map(Path.exists, folders)))
        return log

    assert "stopped at step" in stopped_by(lambda process, _: os.killpg(process.pid, signal.SIGTERM))
    assert "resuming from step" in stopped_by(lambda process, _: process.kill())
    log = stopped_by(lambda _, engines: [engine.kill() for engine in engines])
    assert log.splitlines()[-1].startswith("error: ViZDoom's engine for vizdoom_basic has died")
    assert "Traceback" not in log
