"""The checks that every objective must pass. `atari-pb check` runs them on a user's objective."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.models.behaviour import save_network
from atari_pb.models.encoder_file import Encoder, load_encoder
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.guards import SPLIT_ADVICE, Trial, use_running_statistics
from atari_pb.training.learner import Learner
from atari_pb.user_code.loading import neighbours_importable

STEPS, BATCH_SIZE = 30, 16


@dataclass(frozen=True)
class Finding:
    promise: str
    kept: bool
    detail: str = ""


def trial_spec(spec: EncoderSpec, batch_size: int = BATCH_SIZE) -> EncoderSpec:
    """Return the spec with a small batch, and a learning rate high enough for a few steps to lower the loss."""
    training = {"batch_size": batch_size, "lr": 1e-3, "warmup": 0.0, "lr_floor": 1.0, "epochs": 100, "stop_epoch": None}
    return spec.model_copy(update={"training": spec.training.model_copy(update=training)})


def gradients(learner: Learner) -> dict[str, torch.Tensor]:
    """Return the gradients of the first step, without applying them."""
    learner.backward(0, learner.read(0))
    found = {name: weight.grad for name, weight in learner.objective.named_parameters() if weight.grad is not None}
    learner.objective.zero_grad()
    return found


@torch.no_grad()
def _loss_on_first_batches(learner: Learner) -> float:
    batches = (learner.batches(learner.read(step), step, BATCH_SIZE, 0.0) for step in range(4))
    return torch.stack(list(map(learner.mean_loss, batches))).mean().item()


def _largest_difference(one: dict[str, torch.Tensor], other: dict[str, torch.Tensor]) -> float:
    if one.keys() != other.keys():
        return torch.inf
    whole = max((value.abs().max().item() for value in one.values()), default=0.0)
    return max(((one[name] - other[name]).abs().max().item() for name in one), default=0.0) / (whole or 1.0)


def check_objective(
    spec: EncoderSpec,
    file: Path | None = None,
    compute: Compute | None = None,
    start: Encoder | None = None,
    code: Path | None = None,
) -> list[Finding]:
    """Run all checks on an objective. `start` is a user-supplied backbone, and `code` the file that builds it."""
    compute = (compute or Compute(device="cpu")).model_copy(update={"precision": "fp32", "micro_batch": None})
    with neighbours_importable(file):
        return list(_findings(trial_spec(spec), file, compute, start, code))


def _splitting(learner: Learner, slices: Sequence[Slice], file: Path | None, network: nn.Module | None) -> Finding:
    promise = "splitting the batch changes nothing"
    if Trial(learner.spec, slices, file, network).mixes_rows():
        return Finding(promise, False, f"a row's loss depends on the others; {SPLIT_ADVICE}")

    def split_in(rows: int) -> dict[str, torch.Tensor]:
        fresh = Learner(learner.spec, slices, learner.hardware, file=file, start=network)
        use_running_statistics(fresh.objective)
        fresh.objective.backbone.eval()  # dropout would draw different masks for each split
        fresh.micro_batch = rows * len(fresh.objective.window.stacks)
        return gradients(fresh)

    difference = _largest_difference(split_in(BATCH_SIZE), split_in(6))
    advice = "; take random numbers from batch.random" if difference >= 1e-2 else ""
    return Finding(promise, difference < 1e-2, f"gradients differ by {difference:.1g}{advice}")


def _findings(
    spec: EncoderSpec, file: Path | None, compute: Compute, start: Encoder | None, code: Path | None
) -> Iterator[Finding]:
    network, fine_tunes = start.network if start else None, spec.frozen is not None
    slices = trial_slices()[-1:] if fine_tunes else trial_slices()
    if fine_tunes:
        Trial(spec, slices, file, network)  # raises if the policy is invalid
    learner = Learner(spec, slices, Hardware(compute), file=file, start=network)
    objective = learner.objective
    names = {weight: name for name, weight in objective.named_parameters()}

    whole, backbone = gradients(learner), [names[weight] for weight in objective.backbone.parameters()]
    dead = [name for name in backbone if not whole.get(name, torch.zeros(1)).any()]
    # A user's backbone may have weights that are frozen, unused, or behind a scale that starts at zero.
    excused = dead if (start or fine_tunes) and dead != backbone else []
    reached = bool(backbone) and dead == excused
    if not spec.frozen:
        yield Finding("gradients reach the backbone", reached, "" if reached else f"none reaches {[*dead, 'it'][0]}")
    unused = [name for weight, name in names.items() if weight.requires_grad and name not in (*whole, *excused)]
    yield Finding("every trainable weight is used", not unused, f"{unused[0]} is not" if unused else "")
    if not spec.frozen:
        yield _splitting(learner, slices, file, network)

    averages = [weight for _, average in objective.moving_averages for weight in average.parameters()]
    before, first_loss = [weight.clone() for weight in averages], _loss_on_first_batches(learner)
    started = time.perf_counter()
    for step in range(STEPS):
        learner.step(step, learner.read(step))
    rate = STEPS * BATCH_SIZE / (time.perf_counter() - started)
    if averages:
        yield Finding("moving averages get no gradient", not any(names[weight] in whole for weight in averages))
        stayed = (all if start or fine_tunes else any)(map(torch.equal, before, averages))
        yield Finding("moving averages move", not stayed)
    last_loss = _loss_on_first_batches(learner)
    detail = f"from {first_loss:.4g} to {last_loss:.4g} in {STEPS} steps, at {rate:,.0f} windows/s"
    yield Finding("the loss falls on real frames", last_loss < first_loss, detail)
    if fine_tunes:  # fine-tuning saves no encoder
        return

    images = torch.rand(2, *learner.task.observations.shape)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder) / "encoder.safetensors"
        save_network(path, objective.backbone, start.header if start else {"backbone": spec.model.backbone})
        same = torch.allclose(load_encoder(path, code)(images), objective.backbone.cpu().eval()(images), atol=1e-5)
    yield Finding("the encoder saves and loads", same)
