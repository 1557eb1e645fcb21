"""PPO's LSTM, its prioritised ATC, and the first-person objectives, each against a plain loop."""

import signal

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from atari_pb import UserError
from atari_pb.config.loading import load_settings
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.errors import Interrupted
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.ppo.observation_replay import ObservationReplay
from atari_pb.scenarios.ppo.trainer import PPOTrainer, roll_out
from atari_pb.specs.task import Observations
from atari_pb.specs.validation import merged
from atari_pb.study.study import STUDIES
from atari_pb.suites.first_person import SUITE
from atari_pb.suites.first_person.tasks import OBSERVATIONS
from atari_pb.training.learner import Learner
from atari_pb.training.resume import Resume
from tests.support.runs import fine_tune
from tests.support.studies import ROOT, cpu, on_cpu


class Cue(gymnasium.Env):
    """The first frame is red or green, and the next three are black. The last action pays 1 if it names the colour."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 255, OBSERVATIONS.shape, np.uint8),
        gymnasium.spaces.Discrete(3),
    )

    def __init__(self, cut_off=False):
        self.truncated = cut_off

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.colour, self.steps, frame = self.np_random.integers(2), 0, np.zeros(OBSERVATIONS.shape, np.uint8)
        frame[self.colour] = 255
        return frame, {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 4
        paid = float(over and action == self.colour)
        return np.zeros(OBSERVATIONS.shape, np.uint8), paid, over and not self.truncated, over and self.truncated, {}


@pytest.fixture(autouse=True)
def cue(monkeypatch):
    monkeypatch.setattr(SUITE, "make_env", lambda *_: Cue())


def first_person(**own):
    return STUDIES["atc_first_person"](load_settings(ROOT, {"scale": "test", "atc_first_person": own}))


def spec_of(arm="ppo", **online_ppo):
    ppo = {"environments": 8, "rollout": 10, "reward_scale": 1, "stagger": 3} | online_ppo
    overrides = {"online_ppo": ppo, "play": {"episodes": 40}, "model": {"latent": 16}}
    return first_person(arms=[arm], frozen_tasks=[], overrides=overrides).runs[0].job.spec


def colours():
    return nn.Sequential(nn.AvgPool2d((72, 96)), nn.Conv2d(3, 8, 1))


@pytest.mark.parametrize("lstm", [True, False])
@pytest.mark.slow
def test_only_the_lstm_recalls_the_cue(lstm):
    torch.manual_seed(0)
    result = fine_tune(spec_of(lstm=lstm, steps=9000, epochs=2, lr=0.01, ratio_clip=0.2), colours(), (), on_cpu())
    assert result.score > 0.95 if lstm else 0.3 < result.score < 0.7
    if lstm:
        with pytest.raises(UserError, match="is recurrent"):
            result.policy(np.zeros(OBSERVATIONS.shape, np.uint8))


@pytest.mark.parametrize("arm", ["ppo", "detached"])
def test_every_ratio_is_1_before_the_first_update(arm):
    trainer = PPOTrainer(spec_of(arm), seeded_backbone("dmlab_cnn", OBSERVATIONS, 0), on_cpu(micro_batch=30))
    with trainer.running():
        agent, (_, (rollout, _)) = trainer.agent, [roll_out(trainer.agent, trainer.envs, step) for step in (0, 80)]
    assert rollout.memory.state.any()
    passes = list(agent.passes(rollout, np.array([5, 2, 7, 0])))
    assert [len(rows) for rows, _ in passes] == ([30, 10] if arm == "ppo" else [40])
    for rows, memory in passes:
        again = agent.evaluate_actions(rollout.inputs[rows], memory)[0].gather(1, rollout.choices[rows, None])[:, 0]
        torch.testing.assert_close((again - rollout.log_probs[rows]).exp(), torch.ones(len(rows)))


@torch.no_grad()
def test_the_head_is_an_lstm_cell_with_a_skip_and_forgets_at_each_start(monkeypatch):
    monkeypatch.setattr(SUITE, "make_env", lambda *_: Cue(cut_off=True))
    trainer = PPOTrainer(spec_of(stagger=0, reward_scale=0.5, gamma=0.5, gae_lambda=0), colours(), on_cpu())
    with trainer.running():
        (rollout, _), head, backbone = roll_out(trainer.agent, trainer.envs, 0), *trainer.networks()[::-1]
    cell = nn.LSTMCell(16 + 3 + 1, 16)
    cell.load_state_dict({name.removesuffix("_l0"): weight for name, weight in head.lstm.state_dict().items()})

    def outputs(frame, told, state):
        latent = head.neck(backbone(frame[None] / 255))[0]
        state = cell(torch.cat([latent, told]), state)
        return head.output(state[0] + latent), state

    for first in (*range(8), *range(32, 40)):  # each environment's first two episodes
        told, state = torch.zeros(4), None
        for row in range(first, first + 32, 8):
            scores, state = outputs(rollout.inputs[row], told, state)
            choice = rollout.choices[row]
            assert scores[:-1].log_softmax(0)[choice].item() == pytest.approx(rollout.log_probs[row].item(), abs=1e-5)
            reward = 0.5 * bool(row == first + 24 and rollout.inputs[first][choice].any())
            told = torch.tensor([*torch.eye(3)[choice], reward])
        owed = outputs(rollout.inputs[row], told, state)[0][-1]
        assert rollout.returns[row].item() == pytest.approx(reward + 0.5 * owed.item(), abs=1e-5)


@pytest.mark.parametrize("restores", [True, False])
@pytest.mark.slow
def test_a_resumed_run_keeps_its_memory_only_where_episodes_come_back(tmp_path, monkeypatch, restores):
    monkeypatch.setattr(SUITE, "restores", restores, raising=False)
    spec, workspace, save_if_due = (
        spec_of("prioritised", steps=1360, environments=2, rollout=34),
        on_cpu(),
        Resume.save_if_due,
    )

    def run(workspace):
        return fine_tune(spec, seeded_backbone("tiny_cnn", OBSERVATIONS, 0), (), workspace).policy.head.state_dict()

    def pressing_ctrl_c(resume, step, state):
        if step == 680:
            signal.raise_signal(signal.SIGINT)
        save_if_due(resume, step, state)

    spec = spec.model_copy(update={"contrast": spec.contrast.model_copy(update={"future": 1})})
    workspace.state_file = tmp_path / "state" / "state.safetensors"
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "save_if_due", pressing_ctrl_c)
        run(workspace)
    calm, resumed = run(on_cpu()), run(workspace)
    assert all(torch.equal(calm[name], resumed[name]) for name in calm) == restores


@given(st.integers(0, 10**6), st.sampled_from([130, 400]), st.sampled_from([0.005, 0.2]))
def test_priorities_are_a_plain_sum_and_the_latest_steps_wait(seed, times, ending):
    rng, tiny = np.random.default_rng(seed), Observations(stack=1, channels=1, height=1, width=2)
    rewards, over = rng.normal(size=(250, 2)), rng.random((250, 2)) < ending
    replay, ages = ObservationReplay(2 * times, 2, tiny, prioritised=True), np.zeros(2, int)
    for time in range(250):
        replay.add(np.uint8([[[[time, env]]] for env in range(2)]), ages)
        replay.reward(rewards[time])
        ages = np.where(over[time], 0, ages + 1)
    for time, env in [(time, env) for time in range(max(0, 250 - times), 150) for env in range(2)]:
        total = 1.0
        for ahead in range(100):
            total += 0.99**ahead * abs(rewards[time + ahead, env])
            if over[time + ahead, env]:
                break
        assert replay.priorities[time % times, env] == pytest.approx(total, rel=1e-4)
    anchors = replay.sample(8, 3, rng).frames[:, 0, 0].tolist()
    assert len(set(map(tuple, anchors))) == 8
    assert all(time < 150 and not over[time : time + 3, env].any() for time, env in anchors)


def test_anchors_are_drawn_by_their_priority():
    replay = ObservationReplay(200, 1, Observations(stack=1, channels=1, height=1, width=1), prioritised=True)
    for time in range(102):
        replay.add(np.full((1, 1, 1, 1), time, np.uint8), np.array([time]))
        replay.reward(np.array([-2.0 * (time == 0)]))
    rng = np.random.default_rng(0)
    drawn = [replay.sample(1, 3, rng).frames[0, 0].item() for _ in range(2000)]
    assert np.bincount(drawn) / 2000 == pytest.approx([0.75, 0.25], abs=0.03)


def learner_of(name, **settings):
    """On 12 rows of noise, the last of which ends the episode."""
    overrides = {"method_settings": {name: merged({"batch_size": 2}, settings)}}
    run = first_person(arms=[], objectives=[name], shift_chances=[], overrides=overrides).runs[0]
    rng, writer, last = np.random.default_rng(0), SliceWriter("vizdoom_basic"), np.arange(12) == 11
    frames = rng.integers(256, size=(12, 3, 72, 96), dtype=np.uint8)
    writer.add(Transitions(frames, rng.integers(3, size=12), rng.normal(size=12), last, last & False))
    piece = writer.opened()
    return Learner(run.encoder.spec, [piece], cpu()), piece


def batch_of(learner, numbers):
    return learner.batches(learner.cut(learner.sampler, np.array(numbers), range(len(numbers))), 0, len(numbers), 0.0)


@torch.no_grad()
def test_cpcs_loss_is_a_plain_loop():
    learner, piece = learner_of("cpc", warm_up=2, gaps=3)
    cpc, cell = learner.objective, nn.LSTMCell(32 + 9 + 1, 32)
    cell.load_state_dict({name.removesuffix("_l0"): weight for name, weight in cpc.lstm.state_dict().items()})
    codes, contexts, starts = cpc.encoder(torch.from_numpy(piece.frames[:]) / 255), {}, [0, 5]
    for start in starts:
        state = None
        for row in range(start + 1, start + 7):
            told = torch.tensor([*torch.eye(9)[int(piece.actions[row - 1])], piece.rewards[row - 1]])
            state = cell(torch.cat([codes[row], told]), state)
            contexts[start, row] = state[0]
    scored = [(start, row) for start in starts for row in range(start + 3, start + 7)]
    losses = [
        -torch.stack([cpc.maps[later - row - 1](contexts[start, row]) @ codes[other] for _, other in scored])
        .log_softmax(0)[scored.index((start, later))]
        for start, row in scored
        for later in range(row + 1, start + 7)
    ]  # fmt: skip
    assert len(losses) == 12
    assert learner.mean_loss(batch_of(learner, starts)).item() == pytest.approx(np.mean(losses), rel=1e-4)
    for layer in cpc.maps:
        layer.weight.zero_()
        layer.bias.zero_()
    assert learner.mean_loss(batch_of(learner, starts)).item() == pytest.approx(np.log(8))


@torch.no_grad()
def test_pixel_controls_returns_are_a_plain_loop_over_the_whole_frame():
    learner, piece = learner_of("pixel_control", horizon=12)
    (batch,), frames = batch_of(learner, [0, 9]), piece.frames[:] / 255
    returns = learner.objective.targets(batch)["returns"]
    assert learner.objective.network(batch.stack(0) / 255).shape == (2, 10, 18, 24) and returns.shape == (2, 18, 24)
    for found, start in zip(returns, (0, 9), strict=True):
        for row, column in ((0, 0), (7, 11), (17, 23)):
            cell = frames[:, :, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
            total = sum(0.9 ** (time - start) * np.abs(cell[time + 1] - cell[time]).mean() for time in range(start, 11))
            assert found[row, column].item() == pytest.approx(total, rel=1e-4)


@torch.no_grad()
def test_the_trunk_adds_its_sums_before_their_relu():
    trunk, images = seeded_backbone("dmlab_cnn", OBSERVATIONS, 0), torch.rand(2, 3, 72, 96)
    one, two, three, four = (layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d))
    second = two(one(images).relu()).relu()
    third = three(second) + second
    assert third.shape == (2, 64, 7, 10)
    torch.testing.assert_close(trunk(images), (four(third.relu()) + third).relu())
