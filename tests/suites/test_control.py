"""DMControl on the real dm_control and MuJoCo."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from atari_pb import open_slice
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites import SUITES, TASKS, make_env
from tests.support.jobs import command, make_here, make_inputs, state_path, workflow

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("dm_control"), reason="needs the extra control")


def env_of(task, preset="fast", max_steps=1000):
    return make_env(EmulatorSpec(game=task, preset=preset, max_steps=max_steps))


@pytest.mark.parametrize("task", SUITES["control"].tasks)
@pytest.mark.slow
def test_a_task_is_dm_controls_own_and_comes_back_bit_for_bit(task):
    env, spec = env_of(task), TASKS[task]
    from dm_control import suite

    theirs = suite.load(spec.domain, spec.goal, task_kwargs={"random": 7})
    theirs.reset()
    stack, _ = env.reset(seed=7)
    assert stack.shape == (9, 84, 84) and np.array_equal(stack[:3], stack[6:])
    actions = np.random.default_rng(0).uniform(-1, 1, (30, spec.actions.size)).astype(np.float32)
    for action in actions[:15]:
        before, (stack, reward, *_) = stack, env.step(action)
        assert reward == sum(theirs.step(action).reward for _ in range(spec.repeat))
    assert np.array_equal(before[3:], stack[:6])
    assert np.array_equal(env.physics.get_state(), theirs.physics.get_state())

    other = env_of(task)
    other.reset(seed=8)
    assert np.array_equal(other.restore(env.state()), stack)
    for number, action in enumerate(actions[15:]):
        if number == 12:
            assert np.array_equal(env.reset()[0], other.reset()[0])
        np.testing.assert_equal(env.step(action), other.step(action))
    np.testing.assert_equal(env.state(), other.state())


@pytest.mark.slow
def test_faithful_frames_are_dm_controls_and_fast_ones_are_near():
    faithful, fast = (env_of("walker_walk", preset).reset(seed=3)[0][:3].astype(int) for preset in ("faithful", "fast"))
    from dm_control import suite

    theirs = suite.load("walker", "walk", task_kwargs={"random": 3})
    theirs.reset()
    assert np.array_equal(faithful, theirs.physics.render(84, 84, camera_id=0).transpose(2, 0, 1))
    assert 0.5 < np.abs(faithful - fast).mean() < 15


def test_an_episode_is_cut_off_after_a_thousand_frames():
    env = env_of("cartpole_swingup")
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[2:4] for _ in range(125)] == [(False, False)] * 124 + [(False, True)]


@pytest.mark.slow
def test_a_renderer_that_fails_gets_one_line():
    code = "from atari_pb.cli import main; main(['doctor', '--scale', 'test'])"
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"MUJOCO_GL": "disable"}, capture_output=True, text=True
    )
    (line,) = (line for line in result.stdout.splitlines() if "cannot render" in line)
    assert "MUJOCO_GL=disable" in line and "libosmesa6" in line and "Traceback" not in result.stderr


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
@pytest.mark.slow
def test_without_egl_it_finds_osmesa_and_ends_quietly():
    code = """import os
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites import make_env
env = make_env(EmulatorSpec(game="finger_spin", preset="fast", max_steps=10))
print(env.reset(seed=0)[0].mean(), os.environ["MUJOCO_GL"])"""
    chosen = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISABLE_RENDER_THREAD_OFFLOADING")
    environment = {name: value for name, value in os.environ.items() if name not in chosen}
    environment["__EGL_VENDOR_LIBRARY_FILENAMES"] = os.devnull
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    brightness, renderer = result.stdout.split()
    assert renderer == "osmesa"
    assert float(brightness) == pytest.approx(env_of("finger_spin").reset(seed=0)[0].mean(), abs=0.5)


@pytest.mark.slow
def test_a_recording_is_the_agents_replay(tmp_path):
    flow = workflow(tmp_path)
    job = next(job for job in flow.reports_of("atc_control").study.jobs.values() if job.rule == "record_agent")
    piece = open_slice(make_here(flow, job))
    assert [len(rows) for rows in piece.episodes()] == [15, 15, 10]
    assert not piece.terminals.any() and np.flatnonzero(piece.truncations).tolist() == [14, 29]
    assert (piece.actions.shape, piece.header["origin"]["preset"]) == ((40, 1), "fast")
    from atari_pb.seeding import derive_seed

    env = env_of(piece.game)
    stack, _ = env.reset(seed=derive_seed("train", derive_seed("online_sac", piece.game, 0), 15))
    for row in range(15, 30):
        assert np.array_equal(stack[6:], piece.frames[row])
        stack, reward, *_ = env.step(piece.actions[row])
        assert np.float32(reward) == piece.rewards[row]


@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_a_killed_run_ends_in_the_same_bits(tmp_path):
    own = {"tasks": ["walker_walk"], "arms": ["detached"], "objectives": [], "multi_task": None}
    settings = {"atc_control": own, "online_sac": {"steps": 100}, "jobs": {"fork_server": False}}
    files = []
    for name, compute in (("calm", {}), ("killed", {"save_every_minutes": 1e-3})):
        flow = workflow(tmp_path / name, **settings, compute=compute)
        (run,) = flow.reports_of("atc_control").study.runs
        make_inputs(flow, run.job)
        if name == "killed":
            from atari_pb.files import read_tensor_header

            process, state = subprocess.Popen(command(flow, run.job)), state_path(flow, run.job)
            while not (state.exists() and read_tensor_header(state)["values"]["step"] > 33):
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()
            process.wait()
            assert not run.job.path.exists()
        subprocess.run(command(flow, run.job), check=True)
        files.append([run.job.path.read_bytes(), run.job.path.with_suffix(".safetensors").read_bytes()])
    assert files[0] == files[1]
