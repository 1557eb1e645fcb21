"""Every objective on the fake card, and proof that each of the three checks can fail."""

import pytest
import torch
from torch import nn

from atari_pb.models import backbones
from atari_pb.models.backbones import seeded_backbone
from atari_pb.objectives.bc import BC
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner
from atari_pb.training.pretrain import pretrain
from atari_pb.training.probes import probe
from atari_pb.training.workspace import Workspace
from tests.fake_cuda.tensors import SETTING_UP
from tests.support import plain_autograd
from tests.support.studies import OBJECTIVES, ROOT, trial

# The most kilobytes that one step keeps for its backward pass. Raise a figure only for growth that you intend.
KEPT = {
    "curl": 544, "mae": 1536, "atc": 544, "siammae": 3049, "r3m": 544, "bc": 542, "spr": 554,
    "idm": 1022, "spr_idm": 2474, "dt": 4116, "cql_m": 545, "cql_d": 806, "atc_residual": 1250,
    "st_dim": 1085, "vae_t": 2450, "inverse": 1556, "pixel_control": 1161, "cpc": 2033, "vicreg": 860,
    "acro": 1031, "episode_contrast": 1961,
}  # fmt: skip


def on_card(**compute):
    return Hardware(Compute(**{"device": "cuda", "channels_last": True} | compute))


def learner_of(name, **compute):
    if name != "vicreg":
        return Learner(trial(name, batch_size=4), trial_slices(), on_card(**compute))
    spec = trial("bc", batch_size=4).model_copy(update={"objective": "VICReg"})
    return Learner(spec, trial_slices(), on_card(micro_batch=2, **compute), file=ROOT / "examples" / "vicreg.py")


def check_a_step(card, name):
    learner = learner_of(name)
    card.waits.clear()
    learner.step(0, learner.read(0))
    assert not card.waits, "the host waits"
    assert card.most_kept / 1e3 <= 1.02 * KEPT[name], "more is kept"
    assert learner.optimiser.has_moved(learner.objective.backbone)
    return learner


@pytest.mark.parametrize("name", [*OBJECTIVES, "vicreg"])
def test_a_step_stays_on_the_card_waits_for_nothing_and_keeps_no_more(card, name):
    loss = check_a_step(card, name).metrics.read()["loss"]
    exact = learner_of(name, device="cpu")
    with torch.no_grad():
        assert loss == pytest.approx(exact.mean_loss(exact.batches(exact.read(0), 0, 4, 0.0)).item(), rel=0.05)


@pytest.mark.parametrize("name", [*OBJECTIVES, "vicreg"])
def test_a_step_in_fp16_waits_for_nothing(card, name):
    learner = learner_of(name, precision="fp16", channels_last=False)
    card.waits.clear()
    learner.step(0, learner.read(0))
    assert not card.waits


@pytest.mark.parametrize("layer", ["dropout", "batch norm"])
def test_a_step_on_a_users_backbone_waits_for_nothing(card, layer):
    learner = plain_autograd.learner_of("simclr", layer, on_card(micro_batch=4, channels_last="auto"))
    card.waits.clear()
    learner.step(0, learner.read(0))
    assert not card.waits


class WaitsInBackward(torch.autograd.Function):
    forward = staticmethod(lambda context, losses: losses.clone())
    backward = staticmethod(lambda context, slopes: slopes * slopes.max().item())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda losses: losses * torch.ones(len(losses)), "same device"),
        (lambda losses: losses * losses.max().item(), "the host waits"),
        (lambda losses: losses + losses[losses > 0].sum(), "the host waits"),
        (lambda losses: losses * torch.ones(len(losses)).to(losses.device), "the host waits"),
        (WaitsInBackward.apply, "the host waits"),
        (lambda losses: losses[:, None].expand(-1, 10_000).sigmoid().mean(1) + losses, "more is kept"),
    ],
)
def test_each_check_can_fail(card, monkeypatch, spoil, message):
    loss = BC.loss
    monkeypatch.setattr(BC, "loss", lambda *arguments: (spoil(loss(*arguments)[0]), {}))
    with pytest.raises((AssertionError, RuntimeError), match=message):
        check_a_step(card, "bc")


def megabytes_a_stack(card, backbone):
    """In a pass of 256 stacks, from passes of one and two: what is kept is the weights, and the same for each stack."""
    hardware, kept = on_card(precision="bf16"), []
    for rows in (1, 2):
        card.most_kept = 0
        with hardware.autocast():
            backbone(torch.zeros(rows, *OBSERVATIONS.shape, device=hardware.device))
        kept.append(card.most_kept)
    return (kept[0] + 255 * (kept[1] - kept[0])) / 256e6


def test_resnet50_keeps_under_25_mb_a_stack_and_would_not_with_torchs_group_norm(card, monkeypatch):
    backbone = on_card().to_device(seeded_backbone("resnet50", OBSERVATIONS, 0))
    assert 20 < megabytes_a_stack(card, backbone) <= 25
    monkeypatch.setattr(backbones.GroupNorm, "forward", nn.GroupNorm.forward)
    assert megabytes_a_stack(card, backbone) > 50


def test_resnet50s_loss_and_gradient_in_bf16_are_near_those_in_fp32(card):
    found = []
    for hardware in (on_card(precision="bf16"), on_card(device="cpu")):
        learner = Learner(trial("bc", "paper", batch_size=4), trial_slices(), hardware)
        learner.backward(0, learner.read(0))
        slopes = torch.cat([weight.grad.cpu().flatten() for weight in learner.objective.backbone.parameters()])
        found.append((learner.metrics.read()["loss"], slopes))
    (loss, slopes), (exact_loss, exact_slopes) = found
    assert loss != exact_loss
    assert loss == pytest.approx(exact_loss, rel=0.02)
    assert torch.cosine_similarity(slopes, exact_slopes, 0) > 0.9


def test_a_whole_job_waits_only_to_report(card, tmp_path):
    spec, hardware = trial("atc", batch_size=4), on_card()
    spec = spec.model_copy(update={"training": spec.training.model_copy(update={"epochs": 0.5})})
    encoder = pretrain(spec, trial_slices(20), Workspace(hardware.compute), held_out=trial_slices(20)[:1])
    assert encoder.details["history"][0]["step"] == 5
    assert card.waits["Averages.read"] == 4  # three figures of training and one of the monitor's, once
    assert card.waits.keys() - SETTING_UP == {"Averages.read", "Monitor.measure", "Optimiser.has_moved"}
    encoder.save(tmp_path / "encoder")
    assert probe(encoder.backbone, trial_slices()[:1], 30, hardware)["effective_rank"] > 1
