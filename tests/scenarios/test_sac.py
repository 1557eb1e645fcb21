"""SAC's update, replay and shifts, each against something independent."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn import functional as F

from atari_pb.data.augmentation import Draws, moved_by, shift, subpixel_shift
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.sac import SACSpec
from atari_pb.scenarios.sac.agent import SACAgent
from atari_pb.scenarios.sac.networks import _Linear, squashed
from atari_pb.scenarios.sac.replay import Replay
from atari_pb.specs.validation import merged
from atari_pb.suites.control.tasks import OBSERVATIONS
from tests.support.studies import cpu

CONTRAST = {"updates": 1, "code": 16, "hidden": 16, "keep_rate": 0.99, "lr": 1e-3, "clip": 10}


def sac_spec(**changes):
    values = {
        "emulator": {"game": "finger_spin", "preset": "fast", "max_steps": 12},
        "encoder": "",
        "frozen": False,
        "model": {"backbone": "control_cnn", "neck": "flat", "hidden": 1, "latent": 1, "head_std": 1},
        "augmentation": {"shift": 4, "intensity": 0},
        "play": {"episodes": 1, "epsilon": 0},
        "seed": 0,
        "training": {"steps": 40, "learning_starts": 20, "batch_size": 8, "hidden": 32, "evaluation_episodes": 0},
    }
    return SACSpec(**merged(values, changes))


def filled_agent(hardware=None, rows=20, **changes):
    """Its replay has noise for frames, and some terminal steps."""
    spec, rng = sac_spec(**changes), np.random.default_rng(0)
    agent = SACAgent(spec, seeded_backbone(spec.model.backbone, OBSERVATIONS, 0), 2, 0, hardware or cpu())
    for row in range(rows + 1):
        agent.observe(rng.integers(256, size=OBSERVATIONS.shape, dtype=np.uint8), first=not row)
        if row < rows:
            agent.replay.act(rng.uniform(-1, 1, 2), rng.normal(), terminal=row % 3 == 0)
    return agent


def test_one_update_agrees_with_stable_baselines3(monkeypatch):
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    from benchmarks.sac import peer_of

    agent = filled_agent(training={"keep_rate": 0.9, "encoder_keep_rate": 0.9, "temperature_lr": 1e-3})
    with torch.no_grad():
        for weight in agent.target_critics.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    batch, peer = agent.batch(0), peer_of(agent)
    fields = (batch.now, batch.actions, batch.later, batch.terminals[:, None].float(), batch.rewards[:, None])
    monkeypatch.setattr(peer.replay_buffer, "sample", lambda *_, **__: ReplayBufferSamples(*fields))
    noises = iter(batch.noise.unbind(1))
    monkeypatch.setattr(Normal, "rsample", lambda normal: normal.loc + normal.scale * next(noises))
    # It steps its critics before it takes the actor's loss, and the study after. So their step waits here.
    gradients, step = [], peer.critic.optimizer.step
    weights = list(peer.critic.parameters())
    monkeypatch.setattr(peer.critic.optimizer, "step", lambda: gradients.extend(each.grad.clone() for each in weights))
    targets_before = copy.deepcopy(peer.critic_target)
    peer.train(1, len(batch.now))
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    step()

    before = [weight.clone() for weight in agent.backbone.parameters()]
    agent.learn(batch, with_actor=True)
    ours, theirs = agent.metrics.read(), peer.logger.name_to_value
    for name, other in (("critic_loss",) * 2, ("actor_loss",) * 2, ("temperature_loss", "ent_coef_loss")):
        assert ours[name] == pytest.approx(theirs[f"train/{other}"], rel=2e-3)
    assert agent.log_temperature.item() == pytest.approx(peer.log_ent_coef.item(), abs=1e-6)

    def agree(ours, theirs):
        # Adam's first step is 1e-3 with the gradient's sign, which rounding may tip where the gradient is near 0.
        gaps = torch.cat([(one - other).flatten() for one, other in zip(ours, theirs, strict=True)])
        assert (gaps.abs() > 1e-4).float().mean() < 2e-3

    critics = [*agent.backbone.parameters(), *agent.critics.parameters()]
    agree(critics, weights)
    agree(agent.actor.latent.parameters(), peer.actor.features_extractor.latent.parameters())
    agree(agent.actor.mlp[:-1].parameters(), peer.actor.latent_pi.parameters())
    moved = (0.9 * old + 0.1 * new for old, new in zip(targets_before.parameters(), critics, strict=True))
    torch.testing.assert_close([*agent.target_backbone.parameters(), *agent.target_critics.parameters()], list(moved))
    assert not any(map(torch.equal, before, agent.backbone.parameters()))


def test_a_wide_layer_is_a_plain_linear_one():
    layer, inputs = _Linear(512, 600), torch.randn(128, 512, requires_grad=True)
    ours, plain = layer(inputs), F.linear(inputs, layer.weight, layer.bias)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(each.square().sum(), [inputs, *layer.parameters()]) for each in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_squashed_log_probability_is_torchs():
    mean, log_std, noise = torch.randn(3, 50, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 2
    action, log_prob = squashed(mean, log_std, noise)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_prob, reference.log_prob(action).sum(1))
    assert squashed(100 + mean, log_std, noise)[1].isfinite().all()


@given(st.lists(st.floats(-1, 1), min_size=4, max_size=4), st.integers(1, 7), st.integers(2, 8))
def test_the_subpixel_shift_is_grid_sample_with_a_repeated_border(offsets, rows, columns):
    maps, offsets = torch.arange(6.0 * rows * columns).view(2, 3, rows, columns).sin(), torch.tensor(offsets).view(2, 2)
    grid = F.affine_grid(torch.eye(2, 3).expand(2, 2, 3), maps.shape, align_corners=False)
    grid = grid + (2 * offsets / torch.tensor([rows, columns])).flip(1)[:, None, None]
    expected = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(moved_by(maps, offsets), expected, atol=1e-5, rtol=0)


def test_subpixel_offsets_of_zero_and_one_are_no_shift_and_one_cell():
    maps = torch.randn(2, 3, 7, 7)
    moved = moved_by(maps, torch.tensor([[0.0, 0.0], [0.0, 1.0]]))
    assert torch.equal(moved[0], maps[0])
    assert torch.equal(moved[1], maps[1][..., [1, 2, 3, 4, 5, 6, 6]])
    ramps, draws = torch.arange(7.0).expand(500, 1, 7, 7), Draws((0,), range(500), 500, torch.device("cpu"))
    offsets = subpixel_shift(ramps, 0.5, draws, 0)[:, 0, 3, 3] - 3
    assert -0.5 <= offsets.min() < -0.45 and 0.45 < offsets.max() <= 0.5


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_shift_of_images_is_a_crop_of_the_padded_image(channels_last):
    stacks = torch.randint(256, (5, 9, 10, 12), dtype=torch.uint8)
    draws = Draws((0,), range(5), 5, torch.device("cpu"))
    padded = np.pad(stacks.numpy(), ((0, 0), (0, 0), (4, 4), (4, 4)), "edge")
    offsets = draws.integers((0, "shift"), 9, 2).tolist()
    crops = np.stack([each[:, y : y + 10, x : x + 12] for each, (y, x) in zip(padded, offsets, strict=True)])
    assert torch.equal(shift(stacks, 4, draws, 0, channels_last), torch.from_numpy(crops) / 255)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.integers(16, 40), st.booleans())
def test_the_replay_gives_what_a_list_of_whole_stacks_would(lengths, capacity, black):
    replay, known, number = Replay(capacity, np.zeros((), np.int64), 3, black, 1), {}, 0
    for length in lengths:
        number += 1
        frames = [0 if black else number] * 2 + [number]
        replay.observe(np.int64(number), first=True)
        for step in range(length):
            replay.act(np.float32([number]), -number, terminal := step == length - 1 and length % 2 == 0)
            number += 1
            frames.append(number)
            replay.observe(np.int64(number), first=False)
            known[number - 1] = (frames[-4:], 1 - number, terminal)
    restored = Replay(capacity, np.zeros((), np.int64), 3, black, 1)
    restored.restore(replay.state())
    sample = restored.sample(2000, np.random.default_rng(0))
    for items, (action,), reward, terminal in zip(*sample, strict=True):
        assert (items.tolist(), reward, terminal) == known[action]
    assert set(sample.actions[:, 0]) >= {each for each in known if each > number - capacity + 2}


@pytest.mark.parametrize("stored", [False, True])
def test_sac_leaves_a_detached_backbone_as_it_is_and_atc_does_not(stored):
    agent = filled_agent(frozen=True, contrast=CONTRAST, training={"stored_latents": stored})
    before = copy.deepcopy(agent.backbone.state_dict())
    agent.learn(agent.batch(0), with_actor=True)
    torch.testing.assert_close(agent.backbone.state_dict(), before, rtol=0, atol=0)
    agent.update(1)
    assert not any(torch.equal(before[name], weight) for name, weight in agent.backbone.state_dict().items())


def test_with_equal_logits_atcs_loss_is_the_log_of_the_batch():
    agent = filled_agent(frozen=True, contrast=CONTRAST)
    nn.init.zeros_(agent.atc.objective.contraster.bilinear.weight)
    agent.update(0)
    assert agent.metrics.read()["atc_loss"] == pytest.approx(np.log(8))


def test_without_shifts_stored_latents_learn_what_images_do():
    plain = {"frozen": True, "augmentation": {"shift": 0}, "model": {"backbone": "control_cnn_kaiming"}}
    stored = {"stored_latents": True, "latent_shift": 0}
    spec = sac_spec(**plain)
    agents = [
        SACAgent(each, seeded_backbone(spec.model.backbone, OBSERVATIONS, 0), 2, 0, cpu())
        for each in (spec, sac_spec(**plain, training=stored))
    ]
    env = gymnasium.spaces.Box(0, 255, OBSERVATIONS.frame_shape, np.uint8, seed=0)
    frames = [env.sample()] * 2 + [env.sample() for _ in range(9)]
    frames[:2] = frames[2], frames[2]
    for agent in agents:
        for row in range(9):
            agent.observe(np.concatenate(frames[row : row + 3]), first=not row)
            if row < 8:
                agent.replay.act(np.float32([row / 9, 0]), row, False)
        agent.update(0)
    assert agents[0].metrics.read() == pytest.approx(agents[1].metrics.read(), rel=1e-4)
