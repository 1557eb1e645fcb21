"""A network that sees frames apart is given each frame once, and gives what it would for whole stacks."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from atari_pb import UserError
from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.importing import examined
from atari_pb.scenarios.offline_bc.trainer import BatchedCloning, CloningTrainer
from atari_pb.specs.protocol import Augmentation
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training import memory_format
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import FrozenEncoder, freeze
from tests.scenarios.test_together import GAMES, specs_of
from tests.support.studies import cpu, on_cpu, teacher_slice

PLAIN = Augmentation(shift=0, intensity=0)


class PerFrame(nn.Module):
    single_frames = True

    def __init__(self, channels=1):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen = nn.Conv2d(channels, 3, 28, 28), []

    def forward(self, frames):
        self.seen += [frame.numpy().tobytes() for frame in frames if frame.any()]  # black ones ask for its shape
        return self.layer(frames)


def wrapped():
    return OwnNetwork(PerFrame(), OBSERVATIONS, "PerFrame")


@torch.no_grad()
def by_hand(network, stacks):
    images = torch.from_numpy(stacks) / 255
    return torch.cat([network.network.layer(images[:, [frame]]) for frame in range(4)], 1)


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.tuples(*[st.integers(0, 29)] * 4), min_size=1, max_size=3), max_size=8),
    st.sampled_from([0, 2**20]),
)
def test_stacks_get_their_frames_features_whatever_is_remembered(batches, memory):
    frames, network = np.random.default_rng(0).integers(256, size=(30, 84, 84), dtype=np.uint8), wrapped()
    encoder = FrozenEncoder(network, cpu())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("atari_pb.training.frozen._RECENT_BYTES", memory)
        for stacks in (frames[np.array(batch)] for batch in batches):
            torch.testing.assert_close(encoder.of_stacks(stacks), by_hand(network, stacks))
    assert not memory or len(network.network.seen) == len(set(network.network.seen))


def test_an_episode_costs_one_frame_a_step_even_with_no_memory_to_spare(monkeypatch):
    monkeypatch.setattr("atari_pb.training.frozen._RECENT_BYTES", 0)
    frames, network = np.random.default_rng(0).integers(256, size=(2, 40, 84, 84), dtype=np.uint8), wrapped()
    encoder = FrozenEncoder(network, cpu())
    for step in range(37):
        for turn in frames:
            encoder.of_stacks(turn[None, step : step + 4])
    assert len(network.network.seen) == 80 and len(encoder._recent) <= 12


@pytest.mark.parametrize("training", [{"cached_views": 2}, {"view_epochs": 2}, {"cached_views": 1, "transitions": 9}])
def test_the_cache_holds_each_frame_once_and_gives_whole_stacks(training):
    network, place = wrapped(), on_cpu(precision="fp32")  # a trial of bf16 would add frames
    slices = {game: teacher_slice(game, 24).opened() for game in GAMES}
    specs = [spec.model_copy(update={"augmentation": PLAIN}) for spec in specs_of("offline_bc", **training)]
    runs = [CloningTrainer(spec, network, [slices[spec.emulator.game]], place) for spec in specs]
    views, numbers = BatchedCloning(runs).views, np.arange(len(runs[0].sampler))
    views.encode_for(0)
    views.encode_for(50)
    assert len(network.network.seen) == len(set(network.network.seen))
    assert len(views.cache._whole) <= 2 * 25 and views.cache._whole.shape[1:] == (3, 3, 3)
    found = views.cache.get(torch.from_numpy(views.rows(numbers, numbers % specs[0].training.kept_views)))
    for run, features in zip(runs, found, strict=True):
        torch.testing.assert_close(features, by_hand(network, run.sampler.gather(numbers).frames), atol=1e-3, rtol=1e-3)


def test_a_declared_module_is_examined_on_frames_and_must_take_one():
    assert examined(wrapped(), OBSERVATIONS, to_train=False) == []
    with pytest.raises(UserError, match="cannot take N x 1 x 84 x 84, which is one frame"):
        OwnNetwork(PerFrame(channels=3), OBSERVATIONS, "PerFrame")


class Timed(nn.Module):
    """It takes `half` seconds of a made-up clock in bf16, where it errs by `error`, and one second otherwise."""

    def __init__(self, half, error):
        super().__init__()
        self.half_seconds, self.error, self.clock = half, error, 0.0

    def forward(self, images):
        half = torch.is_autocast_enabled("cpu")
        self.clock += self.half_seconds if half else 1
        return images + half * self.error


@pytest.mark.parametrize(
    ("asked", "half", "error", "chosen"),
    [("auto", 0.5, 0, "bf16"), ("auto", 0.9, 0, "fp32"), ("auto", 0.5, 0.1, "fp32"), ("fp32", 0.5, 0, "fp32")],
)
def test_a_cpu_uses_bf16_only_where_it_is_faster_and_agrees(monkeypatch, asked, half, error, chosen):
    timed, hardware = Timed(half, error), Hardware(Compute(device="cpu", precision=asked))
    monkeypatch.setattr("atari_pb.training.devices.cpu_has_bf16", lambda: True)
    monkeypatch.setattr(memory_format.time, "process_time", lambda: timed.clock)
    freeze(OwnNetwork(timed, OBSERVATIONS, "Timed"), OBSERVATIONS, hardware, 8)
    assert hardware.describe()["precision"] == chosen
