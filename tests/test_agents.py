import multiprocessing

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from atari_pb import AtariEnv, open_slice
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.evaluator import play
from atari_pb.scenarios.feature_cache import FeatureCache
from atari_pb.scenarios.networks import greedy
from atari_pb.scenarios.offline_bc.trainer import Cloner
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.recorder import Recorder, log_path
from atari_pb.scenarios.rainbow.replay import Priorities, Replay
from atari_pb.scenarios.rainbow.trainer import train_online
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Augmentation, Play
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.atari.verify import verify
from tests.support.studies import ONE_RUN, cpu, study, teacher_slice

NO_AUGMENTATION = Augmentation(shift=0, intensity=0)


def run_spec(scenario, **settings):
    return study(**ONE_RUN | {"scenarios": [scenario], scenario: settings}).runs[0].job.spec


def rainbow(backbone, actions, frozen=True, neck="flat", **settings):
    spec = run_spec("online_rl", **settings)
    model = spec.model.model_copy(update={"neck": neck})
    return RainbowAgent(
        backbone,
        actions,
        frozen=frozen,
        model=model,
        settings=spec.training,
        augmentation=NO_AUGMENTATION,
        seed=0,
        hardware=cpu(),
    )


@given(st.lists(st.sampled_from([0, 0, 1e-9, 1, 3.5]), min_size=1, max_size=600).filter(any))
def test_priorities_find_what_a_cumulative_sum_finds(weights):
    priorities, shares = Priorities(len(weights)), np.array([0, 0.1234, 0.61803, 1])
    priorities.set(np.arange(len(weights)), np.array(weights))
    found, edges = priorities.find(shares), np.cumsum([0, *weights])
    assert all(weights[item] > 0 for item in found)
    assert all(
        edges[item] - 1e-6 <= share * edges[-1] <= edges[item + 1] + 1e-6
        for item, share in zip(found, shares, strict=True)
    )


@given(
    st.lists(
        st.tuples(st.sampled_from([-1, 0, 1]), st.sampled_from([""] * 7 + ["ended", "cut", "life"])),
        min_size=6,
        max_size=70,
    ),
    st.sampled_from([14, 200]),
)
def test_replay_gives_only_whole_and_right_transitions(steps, capacity):
    """Observation n is the frame n + 1. What should be drawn is worked out from the full history."""
    replay, stacks, taken = Replay(capacity, (1,), n_step=3, gamma=0.5), [], {}

    def observe(cleared):
        stacks.append([*([0, 0, 0] if cleared else stacks[-1][1:]), len(stacks) + 1])
        replay.observe(np.array(stacks[-1][-1:]), cleared)

    observe(True)
    for reward, event in steps:
        taken[len(stacks) - 1] = (reward, event)
        replay.act((len(stacks) - 1) % 5, reward, terminal=event in ("ended", "life"))
        if event != "ended":
            observe(False)
        if event in ("ended", "cut"):
            replay.cut_off()
            observe(True)

    expected = {}
    for first in taken:
        total = 0.0
        for k in range(3):
            if first + k not in taken:
                break
            reward, event = taken[first + k]
            total += 0.5**k * reward
            if event or k == 2:
                discount = 0 if event in ("ended", "life") else 0.5 ** (k + 1)
                if first >= len(stacks) - capacity + 3:
                    expected[first] = (
                        stacks[first],
                        first % 5,
                        total,
                        discount,
                        stacks[first + k + 1] if discount else None,
                    )
                break

    sample = replay.sample(400, 1.0, np.random.default_rng(0))
    now, later = (replay.stacks(slots)[..., 0].tolist() for slots in (sample.slots, sample.next_slots))
    rows = zip(now, sample.actions, sample.returns, sample.discounts, later, strict=True)
    assert {
        stack[-1] - 1: (stack, action, total, discount, after if discount else None)
        for stack, action, total, discount, after in rows
    } == expected


def test_replay_draws_in_proportion_and_corrects_for_it():
    replay = Replay(20, (1,), n_step=1, gamma=1)
    replay.observe(np.zeros(1), True)
    for _ in range(2):
        replay.act(0, 0, terminal=False)
        replay.observe(np.zeros(1), False)
    replay.prioritise(np.array([0, 1]), np.array([1.0, 4.0]))
    sample = replay.sample(100, 0.5, np.random.default_rng(0))
    assert np.bincount(sample.slots).tolist() == [20, 80]
    assert (sample.weights[0], sample.weights[-1]) == (1, 0.5)


@pytest.mark.parametrize("actions", [range(4), range(1, 6)])
def test_exploration_reaches_every_allowed_action(actions):
    agent = rainbow(nn.AvgPool2d(84), actions, epsilon=[1, 1])
    assert {agent.choose(np.zeros((4, 84, 84), np.uint8), step) for step in range(100)} == set(actions)


def test_the_papers_schedule_of_updates_and_exploration():
    agent = rainbow(nn.AvgPool2d(84), range(2), **study("paper", methods="random").settings.online_rl.model_dump())
    assert [number for step in range(1, 50_001) for number in agent.updates_due(step)] == list(range(96_000))
    assert [agent.epsilon(step) for step in (0, 25_000, 50_000)] == pytest.approx([1, 0.51, 0.02])


class Corridor(gymnasium.Env):
    """Three cells. Action 1 steps on, and pays 1 past the last; action 0 ends the game, and in cell 1 pays -1."""

    @staticmethod
    def picture(cell):
        stack = np.zeros((4, 84, 84), np.uint8)
        stack[3, 28 * cell : 28 * cell + 28] = 255
        return stack

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.picture(0), {}

    def step(self, action):
        reward = float(self.cell == 2) if action else -float(self.cell == 1)
        self.cell += 1
        return (
            self.picture(self.cell % 3),
            reward,
            not action or self.cell == 3,
            False,
            {"life_lost": False, "stack_cleared": True},
        )


@pytest.mark.parametrize(("frozen", "cached_views"), [(True, 0), (True, 1), (False, 0)])
def test_rainbow_finds_the_values_of_a_small_mdp(frozen, cached_views):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.AvgPool2d((28, 84)), nn.Conv2d(4, 8, 1))
    settings = {"steps": 500, "updates_per_step": 1, "batch_size": 16, "lr": 0.01, "keep_rate": 0.9, "replay_size": 500}
    settings |= {
        "gamma": 0.5,
        "n_step": 1,
        "support": [-1, 1],
        "atoms": 9,
        "epsilon": [1, 1],
        "cached_views": cached_views,
    }
    agent = rainbow(backbone, range(2), frozen, **settings)
    before = backbone[1].weight.clone()
    train_online(agent, Corridor())
    with torch.no_grad():
        values = agent.values(torch.from_numpy(np.stack([Corridor.picture(cell) for cell in range(3)])) / 255)
    torch.testing.assert_close(values, torch.tensor([[0, 0.25], [-1, 0.5], [0, 1]]), atol=0.05, rtol=0)
    assert torch.equal(backbone[1].weight, before) == frozen


def test_an_agents_log_is_what_the_emulator_did(tmp_path):
    agent = rainbow(
        seeded_backbone("tiny_cnn", OBSERVATIONS, 0), range(6), steps=330, learning_starts=320, epsilon=[1, 1]
    )
    path = tmp_path / "agent.safetensors"
    curve = train_online(agent, AtariEnv("Pong", max_steps=200), recorder=Recorder(path, "Pong", [0, 170, 280], 50, {}))
    first, second, last = (open_slice(log_path(path, number)) for number in range(3))
    assert verify(first).frames_match
    assert curve == [(200, first.rewards.sum() + first.tail_return)]
    assert first.tail_return < 0
    assert (second.starts_episode, np.flatnonzero(second.truncations).tolist()) == (False, [29])
    assert (len(last), last.tail_return) == (50, None)


def test_the_cache_spills_to_disk_and_gives_back_the_same(tmp_path):
    features = torch.randn(10, 3, 2, 5).half().float()
    cache = FeatureCache(10, 3, (2, 5), cpu(cache_memory_gb=250e-9), tmp_path / "spill")
    cache.put(0, features[:6])
    cache.put(6, features[6:])
    items, views = np.array([9, 0, 3, 4, 4]), np.array([2, 0, 1, 1, 2])
    assert torch.equal(cache.get(items, views), features[items, views])
    assert list((tmp_path / "spill").iterdir()) == []


@pytest.mark.parametrize(("frozen", "cached_views"), [(True, 0), (True, 2), (False, 0)])
def test_cloning_learns_and_trains_the_backbone_only_if_unfrozen(frozen, cached_views):
    piece = teacher_slice("Bowling", 260, epsilon=0).opened()
    spec = run_spec("offline_bc", epochs=20, lr=0.01, cached_views=cached_views, augmentation={"shift": 0})
    spec = spec.model_copy(update={"frozen": frozen, "emulator": spec.emulator.model_copy(update={"game": "Bowling"})})
    backbone = seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    curve = Cloner(backbone, spec, [piece], cpu()).train()
    commonest = np.bincount(piece.actions).max() / len(piece)
    assert curve[-2][1] > max(0.9, commonest)
    assert torch.equal(backbone[1].weight, seeded_backbone("tiny_cnn", OBSERVATIONS, 0)[1].weight) == frozen


def test_play_keeps_each_episode_and_never_takes_a_removed_action():
    emulator = EmulatorSpec(game="Othello", preset="atari_pb", max_steps=20)
    prefers_noop = greedy(lambda images: -torch.arange(10.0).expand(len(images), -1), cpu())
    episodes = play(prefers_noop, emulator, Play(episodes=2, epsilon=0), 0)
    assert [(episode.actions, episode.cut_off) for episode in episodes] == [([1] * 20, True)] * 2


@pytest.mark.parametrize("processes", [1, 2])
def test_play_scores_what_a_plain_loop_scores(processes):
    emulator = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=1000)
    episodes = play(lambda stacks, envs: [0] * len(envs), emulator, Play(episodes=3, epsilon=1), 0, processes=processes)
    assert len({len(episode.actions) for episode in episodes}) > 1
    for episode in episodes:
        env = AtariEnv("Breakout")
        env.reset(seed=episode.seed)
        steps = [env.step(action) for action in episode.actions]
        assert (sum(step[1] for step in steps), steps[-1][2], episode.cut_off) == (episode.score, True, False)


def test_an_error_in_another_process_is_raised_here_and_leaves_no_process():
    emulator = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=10)
    with pytest.raises(ValueError, match="not 9"):
        play(lambda stacks, envs: [0, 9], emulator, Play(episodes=2, epsilon=0), 0, processes=2)
    assert not multiprocessing.active_children()
