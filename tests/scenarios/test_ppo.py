"""PPO, and Algorithm 1 around it."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from atari_pb import AtariEnv, UserError
from atari_pb.config.loading import load_settings
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.necks import FlatNeck
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.policy_file import read_policy, save_policy
from atari_pb.scenarios.ppo import training_envs, update_counts
from atari_pb.scenarios.ppo.agent import PPOAgent, Rollout, advantages
from atari_pb.scenarios.ppo.observation_replay import ObservationReplay
from atari_pb.scenarios.ppo.online_atc import OnlineATC
from atari_pb.scenarios.ppo.trainer import PPOTrainer, roll_out
from atari_pb.scenarios.ppo.training_envs import TrainingEnvs
from atari_pb.study.atc.atari import atc_study
from atari_pb.suites.atari import SUITE
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.vector_env import VectorEnv
from tests.scenarios.test_agents import Corridor
from tests.support.studies import ROOT, cpu, on_cpu


def arm_spec(arm, scale="test", **online_ppo):
    studied = {"games": ["Breakout"], "arms": [arm], "objectives": []}
    return (
        atc_study(load_settings(ROOT, {"scale": scale, "atc_study": studied, "online_ppo": online_ppo}))
        .runs[0]
        .job.spec
    )


def agents(spec, backbone=None, actions=range(4), hardware=None):
    backbone = seeded_backbone("tiny_cnn", OBSERVATIONS, 0) if backbone is None else backbone
    hardware = hardware or cpu()
    ppo = PPOAgent(spec, backbone, Discrete(len(actions), start=actions.start), 0, hardware)
    return ppo, spec.contrast and OnlineATC(spec, backbone, 0, hardware)


def weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def test_advantages_by_hand():
    rewards, values = np.array([1.0, 0, 2, 1]), np.array([0.5, 1, 1, 4, 2])
    over = np.array([False, False, True, False])
    # The errors are 1 + 0.5 - 0.5, 0 + 0.5 - 1, 2 - 1 and 1 + 1 - 4. Each step passes on a quarter of the next.
    assert advantages(rewards, values, over, 0.5, 0.5).tolist() == [0.9375, -0.25, 1, -2]


def test_the_loss_by_hand():
    agent, _ = agents(arm_spec("decoupled"), nn.AvgPool2d(84), range(2))
    agent.head[1].weight.data.zero_()
    agent.head[1].bias.data = torch.tensor([math.log(3), 0, 2])  # chances of 3/4 and 1/4, and a value of 2
    choices, estimates = torch.tensor([0, 0, 1, 1]), torch.tensor([1.0, -1, 1, -1])
    rollout = Rollout(
        torch.zeros(4, 4, 1, 1), choices, torch.full((4,), math.log(0.5)), estimates, torch.full((4,), 5.0)
    )
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    # The ratios are 1.5 and 0.5, and are clipped only where that lowers the gain.
    expected = [-surrogate + 4.5 - 0.01 * entropy for surrogate in (1.1, -1.5, 0.5, -0.9)]
    assert agent.losses(rollout, torch.arange(4))["loss"].tolist() == pytest.approx(expected)


def test_the_update_schedule_by_hand():
    spec = arm_spec("decoupled")
    ppo = spec.training.model_copy(update={"steps": 100, "environments": 1, "rollout": 10})
    contrast = spec.contrast.model_copy(update={"contrast_from": 20, "policy_from": 35, "updates": 6})
    # 6 r^2 for r = 8/8, 7/8 ... 0 is 6, 4.6, 3.4, 2.3, 1.5, 0.8, 0.4, 0.1 and 0.
    assert update_counts(contrast, ppo) == [0, 6, 5, 3, 2, 2, 1, 0, 0, 0]
    once = contrast.model_copy(update={"updates": 0, "initial_updates": 9})
    assert update_counts(once, ppo) == [0, 0, 0, 9, 0, 0, 0, 0, 0, 0]


def test_the_update_schedule_at_paper_scale():
    spec = arm_spec("decoupled", "paper")
    counts = np.array(update_counts(spec.contrast, spec.training))
    first, last = np.flatnonzero(counts)[[0, -1]]
    assert (first, counts[first]) == (24, 6)  # 25 x 2,048 is the first count of steps past 50,000
    assert 1 - last / len(counts) == pytest.approx(math.sqrt(0.5 / 6), abs=0.002)
    assert 24_000 < counts.sum() < 24_500
    spec = arm_spec("initialised", "paper")
    assert {n: c for n, c in enumerate(update_counts(spec.contrast, spec.training)) if c} == {48: 10_000}


@pytest.mark.parametrize(("arm", "policy_reaches"), [("decoupled", False), ("auxiliary", True), ("initialised", True)])
@pytest.mark.slow
def test_which_gradients_reach_the_encoder(arm, policy_reaches):
    ppo, atc = agents(arm_spec(arm))
    reached = []
    ppo.backbone[1].weight.register_hook(lambda gradient: reached.append(bool(gradient.any())))
    with VectorEnv([AtariEnv("Breakout") for _ in range(2)]) as vector_env:
        rollout, _ = roll_out(ppo, TrainingEnvs(vector_env, 0), 0, atc)
    encoder, head = weights(ppo.backbone), weights(ppo.head)
    ppo.update(rollout, 0)
    assert (any(reached), not torch.equal(encoder, weights(ppo.backbone))) == (policy_reaches, policy_reaches)
    assert not torch.equal(head, weights(ppo.head))

    reached.clear()
    encoder, head, average = weights(ppo.backbone), weights(ppo.head), weights(atc.objective.average)
    atc.update(0)
    assert reached == [True]
    assert not torch.equal(encoder, weights(ppo.backbone))
    assert torch.equal(head, weights(ppo.head))
    torch.testing.assert_close(weights(atc.objective.average), 0.99 * average + 0.01 * weights(atc.objective.encoder))


def test_the_policy_waits_for_the_warm_up_and_then_every_update_is_made():
    spec = arm_spec("auxiliary")
    trainer, events = PPOTrainer(spec, seeded_backbone("tiny_cnn", OBSERVATIONS, 0), on_cpu()), []
    trainer.agent.update, trainer.atc.update = lambda rollout, step: events.append(f"ppo {step}"), events.append
    train(trainer)
    # Iterations of 64 steps, ATC from 64 and PPO from 128 on. 2 r^2 rounds to 2, 1, 1, 1 and then 0.
    assert events == [0, 1, 2, "ppo 128", 3, "ppo 192", 4, *(f"ppo {step}" for step in range(256, 512, 64))]


class SpacedCorridor(Corridor):
    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = Discrete(2, start=1)

    def step(self, action):
        return super().step(action - 1)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.slow
def test_ppo_solves_a_small_task_and_learns_its_values(monkeypatch, frozen):
    torch.manual_seed(0)
    spec = arm_spec("ppo", steps=5000, environments=4, rollout=16, epochs=3, lr=0.02, gamma=0.5, entropy_weight=0)
    backbone = nn.Sequential(nn.AvgPool2d((28, 84)), nn.Conv2d(4, 8, 1))
    monkeypatch.setattr(SUITE, "make_env", lambda *_: SpacedCorridor())
    trainer = PPOTrainer(spec.model_copy(update={"frozen": frozen}), backbone, on_cpu())
    curve, agent = train(trainer), trainer.agent
    assert curve[0][1] < 0.5 < 0.9 < curve[-1][1]
    values = agent.values(np.stack([Corridor.picture(cell) for cell in range(3)]))
    assert values.tolist() == pytest.approx([0.25, 0.5, 1], abs=0.05)


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(8), nn.Dropout(0.3)])
def test_every_ratio_is_1_before_the_first_update(layer):
    agent, _ = agents(arm_spec("ppo", rollout=8), nn.Sequential(nn.Conv2d(4, 8, 12, 12), layer))
    with VectorEnv([AtariEnv("Breakout") for _ in range(2)]) as vector_env:
        rollout, _ = roll_out(agent, TrainingEnvs(vector_env, 0), 0)
    again = agent.evaluate_actions(rollout.inputs[3:])[0].gather(1, rollout.choices[3:, None])[:, 0]
    assert again.requires_grad
    torch.testing.assert_close(again, rollout.log_probs[3:])


def centred_spec(**online_ppo):
    return arm_spec("ppo", centre_features=True, **online_ppo).model_copy(update={"frozen": True})


@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.slow
def test_the_neck_sees_features_less_the_mean_of_earlier_rollouts(lstm):
    agent, _ = agents(centred_spec(rollout=8, minibatches=2, lstm=lstm))
    earlier, seen = [], []
    neck = next(module for module in agent.head.modules() if isinstance(module, FlatNeck))
    neck.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with VectorEnv([AtariEnv("Breakout") for _ in range(2)]) as vector_env:
        envs = TrainingEnvs(vector_env, 0)
        for step in range(4):
            rollout, _ = roll_out(agent, envs, step)
            log_probs = agent.evaluate_actions(rollout.inputs, rollout.memory)[0]
            torch.testing.assert_close(log_probs.gather(1, rollout.choices[:, None])[:, 0], rollout.log_probs)
            torch.testing.assert_close(seen[-1], rollout.inputs - (torch.cat(earlier).mean(0) if earlier else 0))
            agent.update(rollout, step)
            earlier.append(rollout.inputs)


@pytest.mark.parametrize("arm", ["ppo", "decoupled"])
def test_a_backbone_that_trains_is_not_centred(arm):
    plain, asked = (agents(arm_spec(arm, centre_features=each))[0].state() for each in (False, True))
    assert plain.keys() == asked.keys()


@pytest.mark.slow
def test_the_mean_is_resumed_and_kept_with_the_policy(tmp_path):
    spec, backbone = centred_spec(steps=128), seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    calm, stopped, resumed = (PPOTrainer(spec, backbone, on_cpu()) for _ in range(3))
    train(calm)
    with stopped.running():
        stopped.step()
        resumed.restore(stopped.state())
    resumed.done = stopped.done
    train(resumed)
    save_policy(tmp_path / "policy", spec, NetworkPolicy(*resumed.networks(), OBSERVATIONS, cpu(), 0))
    kept = read_policy(tmp_path / "policy", spec, backbone, cpu()).head.state_dict()
    assert kept["0.0.count"] == 128
    torch.testing.assert_close(kept, calm.agent.head.state_dict(), rtol=0, atol=0)


def test_an_episode_that_is_cut_off_is_owed_its_last_value():
    agent, _ = agents(arm_spec("ppo", environments=1, rollout=3, gamma=0.5, gae_lambda=1, minibatches=1))
    with VectorEnv([AtariEnv("Breakout", max_steps=2)]) as vector_env:
        rollout, scores = roll_out(agent, TrainingEnvs(vector_env, 0), 0)
    env = AtariEnv("Breakout")
    env.reset(seed=training_envs.derive_seed("train", 0, 0, 0))
    last = [env.step(action)[0] for action in rollout.choices[:2].tolist()][-1]
    value = agent.values(last[None])[0]
    assert (scores, rollout.returns[:2].tolist()) == ([0], pytest.approx([value / 4, value / 2], abs=1e-5))


@pytest.mark.slow
def test_micro_batches_change_no_update():
    results = []
    for size in (None, 5):
        agent, atc = agents(arm_spec("auxiliary", eps=1e-2), hardware=cpu(micro_batch=size))
        with VectorEnv([AtariEnv("Breakout") for _ in range(2)]) as vector_env:
            agent.update(roll_out(agent, TrainingEnvs(vector_env, 0), 0, atc)[0], 0)
        atc.update(0)
        results.append(weights(agent.backbone))
    torch.testing.assert_close(*results)


def test_updates_make_no_tensor_on_the_wrong_device_and_wait_for_none():
    hardware = cpu(fused_optimiser=False)
    hardware.device, hardware.autocast = torch.device("meta"), cpu().autocast
    agent, atc = agents(arm_spec("auxiliary"), hardware=hardware)
    stacks = np.zeros((2, 4, 84, 84), np.uint8)
    for age in range(10):
        atc.observations.add(stacks, np.full(2, age))
    zeros = torch.zeros(2, device="meta")
    agent.update(Rollout(agent.inputs(stacks), zeros.long(), zeros, zeros, zeros), 0)
    atc.update(0)
    assert all(weight.is_meta for weight in (*agent.head.parameters(), *atc.objective.parameters()))


@pytest.mark.slow
def test_training_environments_come_back_to_where_they_were(monkeypatch):
    monkeypatch.setattr(training_envs, "STEPS_PER_SEED", 70)
    actions = np.random.default_rng(0).integers(4, size=(200, 2))
    with VectorEnv([AtariEnv("Breakout", "atc", max_steps=40) for _ in range(2)]) as vector_env:
        envs = TrainingEnvs(vector_env, 0)
        for row in actions[:135]:
            envs.step(row)
        assert envs.state()["seedings"] == [1, 1]
        with VectorEnv([AtariEnv("Breakout", "atc", max_steps=40) for _ in range(2)], processes=2) as other:
            restored = TrainingEnvs(other, 0, envs.state())
            for row in actions[135:]:
                assert envs.step(row).scores == restored.step(row).scores
                assert np.array_equal(envs.stacks, restored.stacks)
                assert np.array_equal(envs.ages, restored.ages)


@given(st.lists(st.sampled_from([False] * 5 + [True]), min_size=1, max_size=40), st.sampled_from([9, 50]))
def test_the_replay_gives_every_whole_window_and_no_other(clearings, capacity):
    """Observation n is the frame n + 1."""
    replay, stacks, ages = ObservationReplay(capacity, 1, OBSERVATIONS), [], []
    for cleared in [True, *clearings]:
        stacks.append([*([0, 0, 0] if cleared else stacks[-1][1:]), len(stacks) + 1])
        ages.append(0 if cleared else ages[-1] + 1)
        replay.add(np.broadcast_to(np.uint8(stacks[-1])[None, :, None, None], (1, 4, 84, 84)), np.array(ages[-1:]))
    kept = range(max(0, len(stacks) - capacity + 3), len(stacks) - 2)
    expected = {(*stacks[t], t + 2, t + 3) for t in kept if ages[t + 2] >= 2}
    if not expected:
        with pytest.raises(UserError, match="too few sequences of 3 steps within one episode"):
            replay.sample(1, 2, np.random.default_rng(0))
    else:
        assert set(map(tuple, replay.sample(500, 2, np.random.default_rng(0)).frames[..., 0, 0].tolist())) == expected
