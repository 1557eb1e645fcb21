import multiprocessing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from atari_pb import AtariEnv, open_slice
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.evaluator import Evaluator
from atari_pb.scenarios.feature_cache import FeatureCache, MemoryBudget
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.networks import ActionHead, NetworkPolicy
from atari_pb.scenarios.offline_bc.trainer import CloningTrainer
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.recorder import Recorder, log_path
from atari_pb.scenarios.rainbow.replay import Replay, Replays
from atari_pb.scenarios.rainbow.trainer import RainbowTrainer
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Augmentation, Play
from atari_pb.specs.task import Observations
from atari_pb.suites.atari import SUITE
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.atari.verify import verify
from tests.support.studies import ONE_RUN, cpu, on_cpu, study, teacher_slice

ONE_PIXEL = Observations(stack=4, channels=1, height=1, width=1)
NO_AUGMENTATION = Augmentation(shift=0, intensity=0)


def run_spec(scenario, **settings):
    return study(**ONE_RUN | {"scenarios": [scenario], scenario: settings}).runs[0].job.spec


def rainbow_spec(frozen=True, emulator=None, **settings):
    spec = run_spec("online_rl", **settings)
    changes = {"model": spec.model.model_copy(update={"neck": "flat"}), "emulator": emulator or spec.emulator}
    return spec.model_copy(update={"frozen": frozen, "augmentation": NO_AUGMENTATION, **changes})


def rainbow(backbone, actions, **settings):
    return RainbowAgent(rainbow_spec(**settings), backbone, Discrete(len(actions), start=actions.start), 0, on_cpu())


def on_device(*replays):
    return Replays(replays, torch.device("cpu"), MemoryBudget(cpu()))


def evenly(size):
    return (torch.arange(size)[None] + 0.5) / size


@given(st.lists(st.sampled_from([0, 0, 1e-9, 1, 3.5]), min_size=1, max_size=600).filter(any))
def test_priorities_find_what_a_cumulative_sum_finds(weights):
    replays = on_device(*(Replay(len(weights), ONE_PIXEL, n_step=1, gamma=1) for _ in range(2)))
    replays.priorities[0], replays.priorities[1], replays.highest[1] = 1, torch.tensor(weights), 3.5
    shares, edges = [0, 0.1234, 0.61803, 1], np.cumsum([0, *weights])
    found = (replays.sample(torch.tensor([shares] * 2), 1.0).slots[1] - len(weights)).tolist()
    assert all(item >= 0 and weights[item] > 0 for item in found)
    assert all(
        edges[item] - 1e-3 <= share * edges[-1] <= edges[item + 1] + 1e-3
        for item, share in zip(found, shares, strict=True)
    )


@given(
    st.lists(
        st.tuples(st.sampled_from([-1, 0, 1]), st.sampled_from([""] * 7 + ["ended", "cut", "life"])),
        min_size=6,
        max_size=70,
    ),
    st.sampled_from([14, 200]),
    st.sampled_from([1, 5, 100]),
)
def test_replay_gives_only_whole_and_right_transitions(steps, capacity, flush_every):
    """Observation n is the frame n + 1. What should be drawn is worked out from the full history."""
    replay, stacks, taken = Replay(capacity, ONE_PIXEL, n_step=3, gamma=0.5), [], {}

    def observe(cleared):
        stacks.append([*([0, 0, 0] if cleared else stacks[-1][1:]), len(stacks) + 1])
        replay.observe(np.array(stacks[-1][-1:]), cleared)

    observe(True)
    (neighbour := Replay(capacity, ONE_PIXEL, n_step=3, gamma=0.5)).observe(np.array([255]), True)
    replays = on_device(neighbour, replay)
    for number, (reward, event) in enumerate(steps):
        if number % flush_every == 0:
            replays.flush()
        taken[len(stacks) - 1] = (reward, event)
        replay.act((len(stacks) - 1) % 5, reward, terminal=event in ("ended", "life"))
        if event != "ended":
            observe(False)
        if event in ("ended", "cut"):
            replay.truncate()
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

    replays.flush()
    slots, next_slots, *fields, _ = (field[1] for field in replays.sample(evenly(400).repeat(2, 1), 1.0))
    now, later = (replays.stacks(each)[..., 0, 0].tolist() for each in (slots, next_slots))
    rows = zip(now, *(field.tolist() for field in fields), later, strict=True)
    assert {
        stack[-1] - 1: (stack, action, total, discount, after if discount else None)
        for stack, action, total, discount, after in rows
    } == expected


def test_replay_draws_in_proportion_and_corrects_for_it():
    replay = Replay(20, ONE_PIXEL, n_step=1, gamma=1)
    replay.observe(np.zeros(1), True)
    for _ in range(2):
        replay.act(0, 0, terminal=False)
        replay.observe(np.zeros(1), False)
    (replays := on_device(replay)).prioritise(torch.tensor([[0, 1, 1]]), torch.tensor([[1.0, 3.0, 4.0]]))
    sample = replays.sample(evenly(100), 0.5)
    assert sample.slots[0].bincount().tolist() == [20, 80]
    assert (sample.weights[0, 0], sample.weights[0, -1]) == (1, 0.5)
    replay.act(0, 0, terminal=True)
    replays.flush()
    assert replays.priorities[0, :4].tolist() == [1, 4, 4, 0]


@pytest.mark.parametrize("actions", [range(4), range(1, 6)])
def test_exploration_reaches_every_allowed_action(actions):
    agent = rainbow(nn.AvgPool2d(84), actions, epsilon=[1, 1])
    assert {agent.explores(step) for step in range(100)} == set(actions)


@pytest.mark.slow
def test_the_papers_schedule_of_updates_and_exploration():
    agent = rainbow(nn.AvgPool2d(84), range(2), **study("paper", methods="random").settings.online_rl.model_dump())
    assert [number for step in range(1, 50_001) for number in agent.spec.training.updates_due(step)] == list(
        range(96_000)
    )
    assert [agent.epsilon(step) for step in (0, 25_000, 50_000)] == pytest.approx([1, 0.51, 0.02])


class Corridor(gymnasium.Env):
    """Three cells. Action 1 steps on, and pays 1 past the last; action 0 ends the game, and in cell 1 pays -1."""

    action_space, observation_space = Discrete(2), gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)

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
            {"stack_cleared": True},
        )


@pytest.mark.parametrize(("frozen", "cached_views"), [(True, 0), (True, 1), (False, 0)])
@pytest.mark.slow
def test_rainbow_finds_the_values_of_a_small_mdp(monkeypatch, frozen, cached_views):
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
    monkeypatch.setattr(SUITE, "make_env", lambda *_: Corridor())
    trainer = RainbowTrainer(rainbow_spec(frozen, **settings), backbone, on_cpu(), seed=0)
    before = backbone[1].weight.clone()
    train(trainer)
    with torch.no_grad():
        acting, head = trainer.networks()
        values = head.values(acting(torch.from_numpy(np.stack([Corridor.picture(cell) for cell in range(3)])) / 255))
    torch.testing.assert_close(values, torch.tensor([[0, 0.25], [-1, 0.5], [0, 1]]), atol=0.05, rtol=0)
    assert torch.equal(backbone[1].weight, before) == frozen


def test_an_agents_log_is_what_the_emulator_did(tmp_path):
    pong, path = EmulatorSpec(game="Pong", preset="dopamine", max_steps=200), tmp_path / "agent.safetensors"
    spec = rainbow_spec(emulator=pong, steps=330, learning_starts=320, epsilon=[1, 1])
    recorder = Recorder(path, "Pong", [0, 170, 280], 50, {})
    curve = train(RainbowTrainer(spec, seeded_backbone("tiny_cnn", OBSERVATIONS, 0), on_cpu(), 0, recorder))
    first, second, last = (open_slice(log_path(path, number)) for number in range(3))
    assert verify(first).frames_match
    assert curve == [(200, first.rewards.sum() + first.tail_return)]
    assert first.tail_return < 0
    assert (second.starts_episode, np.flatnonzero(second.truncations).tolist()) == (False, [29])
    assert (len(last), last.tail_return) == (50, None)


def test_the_cache_spills_to_disk_and_gives_back_the_same(tmp_path):
    features, hardware = torch.randn(30, 2, 5).half().float(), cpu(cache_memory_gb=250e-9)
    cache = FeatureCache(30, (2, 5), hardware, MemoryBudget(hardware), tmp_path / "spill")
    for rows in (np.arange(0, 30, 2), np.arange(29, 0, -2)):
        cache.put(rows, features[rows])
    rows = torch.tensor([[29, 0, 11], [12, 13, 13]])
    assert torch.equal(cache.get(rows), features[rows])
    assert list((tmp_path / "spill").iterdir()) == []


@pytest.mark.parametrize(("frozen", "cached_views"), [(True, 0), (True, 2), (False, 0)])
@pytest.mark.slow
def test_cloning_learns_and_trains_the_backbone_only_if_unfrozen(frozen, cached_views):
    piece = teacher_slice("Bowling", 260, epsilon=0).opened()
    spec = run_spec("offline_bc", epochs=20, lr=0.01, cached_views=cached_views, augmentation={"shift": 0})
    spec = spec.model_copy(update={"frozen": frozen, "emulator": spec.emulator.model_copy(update={"game": "Bowling"})})
    backbone = seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    curve = train(CloningTrainer(spec, backbone, [piece], on_cpu()))
    commonest = np.bincount(piece.actions).max() / len(piece)
    assert curve[-2][1] > max(0.9, commonest)
    assert torch.equal(backbone[1].weight, seeded_backbone("tiny_cnn", OBSERVATIONS, 0)[1].weight) == frozen


def test_play_keeps_each_episode_and_never_takes_a_removed_action():
    emulator = EmulatorSpec(game="Othello", preset="atari_pb", max_steps=20)
    evaluator = Evaluator(emulator, Play(episodes=2, epsilon=0), 0)
    prefers_noop = ActionHead((4, 1, 1), run_spec("offline_bc").model, evaluator.envs[0].action_space)
    prefers_noop[1].weight.data.zero_()
    prefers_noop[1].bias.data = -torch.arange(10.0).view(1, 1, 10)
    episodes = evaluator.play(NetworkPolicy(nn.AvgPool2d(84), prefers_noop, OBSERVATIONS, cpu(), 0))
    assert [(episode.actions, episode.cut_off) for episode in episodes] == [([1] * 20, True)] * 2


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.slow
def test_play_scores_what_a_plain_loop_scores(processes):
    emulator = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=1000)
    episodes = Evaluator(emulator, Play(episodes=3, epsilon=1), 0, processes=processes).play(
        lambda stacks, *_: [0] * len(stacks)
    )
    assert len({len(episode.actions) for episode in episodes}) > 1
    for episode in episodes:
        env = AtariEnv("Breakout")
        env.reset(seed=episode.seed)
        steps = [env.step(action) for action in episode.actions]
        assert (sum(step[1] for step in steps), steps[-1][2], episode.cut_off) == (episode.score, True, False)


def test_an_error_in_another_process_is_raised_here_and_leaves_no_process():
    emulator = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=10)
    with pytest.raises(ValueError, match="not 9"):
        Evaluator(emulator, Play(episodes=2, epsilon=0), 0, processes=2).play(lambda *_: [0, 9])
    assert not multiprocessing.active_children()
