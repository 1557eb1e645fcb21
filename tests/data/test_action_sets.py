"""Telling the minimal set from the full one, and late actions from timely ones, on real play."""

import shutil
from functools import cache

import ale_py
import gymnasium
import numpy as np
import pytest

from atari_pb import UserError
from atari_pb.scenarios.players import UserPlayer
from atari_pb.suites import TASKS
from atari_pb.suites.atari.action_replay import possible_readings
from tests.support.episodes import encoder, episode, imported, plan, save

FILE, UNSAID = "mine/Breakout/0.npz", {"actions": None}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@cache
def played(full, noops=0, game="Breakout"):
    """Play in plain Gymnasium, with actions from 0 to 3."""
    gymnasium.register_envs(ale_py)
    console = gymnasium.make(f"ALE/{game}-v5", frameskip=1, full_action_space=full)
    env = gymnasium.wrappers.AtariPreprocessing(console, noop_max=noops)
    actions, first = np.random.default_rng(0).integers(4, size=80), env.reset(seed=1)[0]
    if full:  # it has no LEFT among these, and a paddle that rests at the wall would prove nothing
        actions = np.where(np.arange(80) % 25 == 3, 3, actions % 3)
    frames, rewards, terminals, *_ = zip(*map(env.step, actions), strict=True)
    return {"observations": [first, *frames], "actions": actions, "rewards": rewards, "terminals": terminals}


def slice_name(dataset):
    return encoder(plan(dataset)).inputs["slices"][0].path.name


@pytest.mark.parametrize(("full", "noops"), [(False, 0), (True, 0), (True, 30)])
def test_the_emulator_tells_the_set(full, noops):
    save(FILE, arrays := played(full, noops))
    meaning = np.array([0, 1, 0, 2] if full else [0, 1, 2, 3])  # the full set's UP does nothing, and its RIGHT is 2
    assert np.array_equal(imported(UNSAID).actions, meaning[arrays["actions"]])


@pytest.mark.parametrize(("full", "dataset"), [(False, UNSAID), (True, {"actions": "full"})])
def test_actions_that_the_emulator_proves_late_are_refused(full, dataset):
    save(FILE, played(full), actions=np.roll(played(full)["actions"], 1))
    with pytest.raises(UserError, match="are a row late"):
        plan(dataset)


def test_a_start_that_ignores_actions_rules_out_no_true_reading():
    """In Q*bert's first steps the screen is not redrawn, so only the reading that is tried first matches it."""
    arrays = played(True, game="Qbert")
    frames, late = np.array(arrays["observations"][:40]), np.roll(arrays["actions"], 1)[:40]
    assert ("full", True) in possible_readings("Qbert", frames, late, ["minimal", "full"])


def test_actions_that_fit_both_sets_need_a_word_and_minimal_keeps_the_name():
    save(FILE, played(False), observations=np.array(played(False)["observations"])[:, :, ::-1])
    with pytest.raises(UserError, match=r"fit both.*datasets.mine `actions: minimal`, or `actions: full`"):
        plan(UNSAID)
    save(FILE, episode(30), actions=np.arange(30) % 2)  # NOOP and FIRE are 0 and 1 in both
    assert (name := slice_name(UNSAID)) == slice_name({"actions": "minimal"}) != slice_name({"actions": "full"})
    save("mine/Breakout/1.npz", episode(30))
    with pytest.raises(UserError, match="fit both"):
        plan(UNSAID)
    assert name != slice_name({"actions": "minimal"})
    shutil.rmtree("mine")
    with pytest.raises(UserError, match="fit both"):
        plan(UNSAID)


def test_an_agent_that_declares_the_full_set_needs_the_word_too():
    class Agent:
        action_space = gymnasium.spaces.Discrete(18)

        def predict(self, observation):
            return 3

    with pytest.raises(UserError, match="has 18 actions"):
        UserPlayer(Agent, "mine", TASKS["Breakout"], {}, {})
    assert UserPlayer(Agent, "mine", TASKS["Breakout"], {}, {}, "full").act(np.zeros(1), True) == 2
