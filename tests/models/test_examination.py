"""Faults of a user's encoder that would give a poor score and no error."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from atari_pb import UserError, evaluate
from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.examination import examine
from atari_pb.models.importing import imported
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.scenarios.feature_cache import FeatureCache, MemoryBudget
from atari_pb.suites import DEFAULT_OBSERVATIONS as ATARI
from atari_pb.suites.atari.trial import trial_images
from atari_pb.user_code.references import Reference
from tests.support.runs import fine_tune, fine_tune_all
from tests.support.studies import ONE_RUN, cpu, on_cpu, study, teacher_slice

pytestmark = pytest.mark.usefixtures("quick_starts")


def examined(forward, **options):
    network = nn.Module()
    network.forward = forward
    return examine(OwnNetwork(network, ATARI, "mine"), torch.from_numpy(trial_images(ATARI)), 4, **options)


def tokens(images, count):
    return F.adaptive_avg_pool1d(images.flatten(2), count).transpose(1, 2)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda images: images, []),
        (lambda images: 1e-9 * images, []),
        (lambda images: tokens(images, 36), []),
        (lambda images: tokens(images, 37).roll(19, 1), []),
        (lambda images: tokens(images, 48).roll(30, 1), ["48 tokens, the first 12 are dropped"]),
        (lambda images: images.flatten(1), ["pooled"]),
        (lambda images: images.permute(0, 2, 3, 1), ["channels last"]),
        (lambda images: images + 0.01 * torch.randn_like(images), ["same frames differ on each call"]),
        (lambda images: images - images.mean(0), ["the rest of its batch"]),
        (lambda images: (images / 255 - 0.45) / 0.225, ["multiply its input by 255"]),
        (lambda images: F.avg_pool2d(images, 16), ["never sees the bottom and right"]),
        (lambda images: images[..., 4:, :], ["never sees the top of"]),
        (lambda images: images.sum(1, keepdim=True), ["oldest frame from the newest"]),
    ],
)
def test_each_fault_gets_its_own_warning_and_no_other(forward, expected):
    assert all(words in warning for words, warning in zip(expected, examined(forward), strict=True))


def test_an_encoder_that_is_blind_or_not_finite_is_refused_and_a_backbone_may_start_blind():
    with pytest.raises(UserError, match="blind"):
        examined(lambda images: 1 + 1e-6 * images)
    assert examined(lambda images: 0 * images, to_train=True) == []
    with pytest.raises(UserError, match="NaN"):
        examined(lambda images: images / images.amin(), to_train=True)


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.slow
def test_no_built_in_backbone_is_falsely_warned_of(name):
    """DMControl's strides reach 79 of the 84 pixels: 9 cells, 8 apart, that each see 15."""
    warnings = examined(seeded_backbone(name, ATARI, 0).eval().forward)
    assert [each[:34] for each in warnings] == (["it never sees the bottom and right"] if "control" in name else [])


@pytest.mark.slow
def test_a_warning_reaches_the_result_and_its_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = evaluate(nn.Conv2d(4, 4, 16, 16, bias=False), games=["Breakout"], scale="test", baselines=[])
    (warning,) = result.warnings
    assert warning.startswith("Conv2d: it never sees the bottom and right")
    assert "warning: Conv2d: it never sees" in repr(pickle.loads(pickle.dumps(result)))


class Sampling(nn.Conv2d):
    def forward(self, images):
        return (features := super().forward(images)) + torch.randn_like(features)


@pytest.mark.slow
def test_a_sampling_encoders_run_is_the_same_alone_and_beside_another_seed():
    planned = study(
        **ONE_RUN
        | {"methods": ["random"], "seeds": [0, 1], "offline_bc": {"shared_views": True}, "emulator": {"max_steps": 30}}
    )
    specs, network, slices = (
        [run.job.spec for run in planned.runs],
        Sampling(4, 2, 14, 14),
        [teacher_slice("Breakout", 60).opened()],
    )
    together = fine_tune_all(specs, network, slices, [on_cpu(), on_cpu()])
    for spec, beside in zip(specs, together, strict=True):
        alone = fine_tune(spec, network, slices, on_cpu())
        assert (alone.curve, alone.episodes) == (beside.curve, beside.episodes)


def test_the_cache_holds_any_finite_feature_and_ordinary_ones_as_half_precision_does():
    sizes = torch.tensor([1, 1e7, 1e-8, 0, 1e38, 6e4])
    features, cache = (
        sizes.view(6, 1, 1, 1) * torch.linspace(0.5, 1, 8).view(2, 2, 2),
        FeatureCache(6, (2, 2, 2), cpu(), MemoryBudget(cpu())),
    )
    cache.put(np.arange(6), features)
    kept = cache.get(torch.arange(6))
    torch.testing.assert_close(kept, features, rtol=1e-3, atol=0)
    assert torch.equal(kept[[0, 5]], features[[0, 5]].half().float())


class NanInPlay(nn.Conv2d):
    def forward(self, images):
        """Only play has a single stack of real frames."""
        return super().forward(images) * (torch.nan if len(images) == 1 and images.any() else 1)


def test_features_that_are_not_finite_in_play_alone_give_no_score():
    short = {"methods": ["random"], "emulator": {"max_steps": 9}, "play": {"episodes": 1}}
    spec, slices = study(**ONE_RUN | short).runs[0].job.spec, [teacher_slice("Breakout", 64).opened()]
    with pytest.raises(UserError, match="NaN or infinite features in play"):
        fine_tune(spec, NanInPlay(4, 2, 14, 14), slices, on_cpu())


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.mark.parametrize("route", ["checkpoint_path", "overlay"])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.slow
def test_a_checkpoints_weights_are_found_or_it_is_refused(timm, tmp_path, route, channels):
    meant, other = (timm.create_model("test_resnet", in_chans=channels).state_dict() for _ in range(2))
    file, key = str(tmp_path / "mine.pth"), "layer3.0.conv1.weight"
    given = (
        {route: file} if route == "checkpoint_path" else {"pretrained": True, "pretrained_cfg_overlay": {"file": file}}
    )
    for saved, taken in [
        (meant, None),
        ({"state_dict": prefixed("_orig_mod.backbone.", meant), "epoch": 9}, None),
        ({"student": prefixed("module.", other), "teacher": meant}, "`teacher`"),
        ({"model": other, "model_ema": meant}, "`model_ema`"),
    ]:
        torch.save(saved, file)
        network = TimmNetwork("test_resnet", ATARI, **given)
        assert torch.equal(network.network.state_dict()[key], meant[key])
        assert taken in network.weights_taken if taken else network.weights_taken is None
    for saved, message in [({name: meant[name] for name in meant if name != key}, key), ({"x": meant[key]}, "conv1")]:
        torch.save(saved, file)
        with pytest.raises(UserError, match=message):
            TimmNetwork("test_resnet", ATARI, **given)


def imported_timm(name, as_backbone=False, **arguments):
    spec = Reference(f"timm:{name}", {"pretrained": False, **arguments}).spec("arguments", as_backbone)
    return imported(spec, None, None).network


@pytest.mark.slow
def test_an_rgb_model_sees_each_frame_apart_with_its_own_normalisation(timm):
    network, images = imported_timm("resnet18", img_size=84), torch.rand(2, 4, 84, 84)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    maps = [network.network.forward_features((images[:, [frame] * 3] - mean) / std) for frame in range(4)]
    torch.testing.assert_close(network(images), torch.cat(maps, 1), atol=1e-4, rtol=1e-4)
    assert imported_timm("resnet18", frames="channels").network.conv1.in_channels == 4


@pytest.mark.parametrize(
    ("name", "arguments", "side"),
    [
        ("resnet18", {}, 3),
        ("resnet18", {"img_size": 224}, 7),
        ("vit_base_patch16_224", {"depth": 1}, 6),
        ("vit_small_patch14_dinov2", {"depth": 1, "init_values": 1.0}, 6),
        ("vit_small_patch32_224", {"depth": 1, "img_size": 84}, 3),
    ],
)
@pytest.mark.slow
def test_an_image_model_sees_the_whole_screen_in_a_small_map_and_gets_no_warning(timm, name, arguments, side):
    network = imported_timm(name, **arguments)
    assert network(torch.rand(1, 4, 84, 84)).shape[2:] == (side, side)
    assert examined(network.forward) == []


@pytest.mark.slow
def test_stacked_frames_need_a_size_that_patches_divide_and_a_checkpoint_of_four_channels_stacks_them(timm, tmp_path):
    with pytest.raises(UserError, match=r"never see the screen's edge at img_size 84\. Give it 96"):
        imported_timm("test_vit", as_backbone=True, img_size=84)
    torch.save(timm.create_model("test_resnet", in_chans=4).state_dict(), file := tmp_path / "mine.pth")
    assert imported_timm("test_resnet", checkpoint_path=str(file)).network.conv1[0].in_channels == 4
