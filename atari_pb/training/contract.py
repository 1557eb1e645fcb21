"""What every objective must do. The built-in ones are tested with this, and `atari-pb check` runs it on a user's."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from atari_pb.models.encoder_file import load_encoder, save_encoder
from atari_pb.models.user_code import neighbours_importable
from atari_pb.objectives.base import Targets
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.guards import SPLIT_ADVICE, Trial
from atari_pb.training.learner import Learner

STEPS, BATCH_SIZE = 30, 16


@dataclass(frozen=True)
class Finding:
    promise: str
    kept: bool
    detail: str = ""


def trial_spec(spec: EncoderSpec, batch_size: int = BATCH_SIZE) -> EncoderSpec:
    """With a small batch, and a rate at which a few steps show."""
    training = {"batch_size": batch_size, "lr": 1e-3, "warmup": 0.0, "lr_floor": 1.0, "epochs": 100, "stop_epoch": None}
    return spec.model_copy(update={"training": spec.training.model_copy(update=training)})


def gradients(learner: Learner) -> dict[str, torch.Tensor]:
    """Those of the first step, which is not applied."""
    learner.backward(0, learner.read(0))
    found = {name: weight.grad for name, weight in learner.objective.named_parameters() if weight.grad is not None}
    learner.objective.zero_grad()
    return found


@torch.no_grad()
def _loss_on_first_batches(learner: Learner) -> float:
    losses = []
    for step in range(4):
        for batch in (batches := learner.batches(learner.read(step), step, BATCH_SIZE, 0.0)):
            losses.append(learner.objective.loss(batch, Targets(learner.targets(batches), batch.rows))[0])
    return torch.cat(losses).mean().item()


def _largest_difference(one: dict[str, torch.Tensor], other: dict[str, torch.Tensor]) -> float:
    if one.keys() != other.keys():
        return torch.inf
    whole = max((value.abs().max().item() for value in one.values()), default=0.0)
    return max(((one[name] - other[name]).abs().max().item() for name in one), default=0.0) / (whole or 1.0)


def check_objective(spec: EncoderSpec, file: Path | None = None, compute: Compute | None = None) -> list[Finding]:
    compute = (compute or Compute(device="cpu")).model_copy(update={"precision": "fp32", "micro_batch": None})
    with neighbours_importable(file):
        return list(_findings(trial_spec(spec), file, compute))


def _findings(spec: EncoderSpec, file: Path | None, compute: Compute) -> Iterator[Finding]:
    learner = Learner(spec, trial_slices(), Hardware(compute), file=file)
    objective = learner.objective
    names = {weight: name for name, weight in objective.named_parameters()}

    whole = gradients(learner)
    dead = [
        names[weight]
        for weight in objective.backbone.parameters()
        if not whole.get(names[weight], torch.zeros(1)).any()
    ]
    yield Finding("gradients reach the backbone", not dead, f"none reaches {dead[0]}" if dead else "")
    unused = [name for weight, name in names.items() if weight.requires_grad and name not in whole]
    yield Finding("every trainable weight is used", not unused, f"{unused[0]} is not" if unused else "")

    if Trial(spec, trial_slices(), file).mixes_rows():
        yield Finding(
            "splitting the batch changes nothing", False, f"a row's loss depends on the others; {SPLIT_ADVICE}"
        )
    else:
        in_sixes = Hardware(compute.model_copy(update={"micro_batch": 6 * len(objective.window.stacks)}))
        difference = _largest_difference(whole, gradients(Learner(spec, trial_slices(), in_sixes, file=file)))
        advice = "; take random numbers from batch.random" * (difference >= 1e-2)
        yield Finding(
            "splitting the batch changes nothing", difference < 1e-2, f"gradients differ by {difference:.1g}{advice}"
        )

    averages = [weight for _, average in objective.moving_averages for weight in average.parameters()]
    before, first_loss = [weight.clone() for weight in averages], _loss_on_first_batches(learner)
    started = time.perf_counter()
    for step in range(STEPS):
        learner.step(step, learner.read(step))
    rate = STEPS * BATCH_SIZE / (time.perf_counter() - started)
    if averages:
        yield Finding("moving averages get no gradient", not any(names[weight] in whole for weight in averages))
        yield Finding("moving averages move", not any(map(torch.equal, before, averages)))
    last_loss = _loss_on_first_batches(learner)
    detail = f"from {first_loss:.4g} to {last_loss:.4g} in {STEPS} steps, at {rate:,.0f} windows/s"
    yield Finding("the loss falls on real frames", last_loss < first_loss, detail)

    images = torch.rand(2, *learner.task.observations.shape)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder) / "encoder.safetensors"
        save_encoder(path, objective.backbone.state_dict(), spec.model.backbone, learner.task.observations)
        same = torch.allclose(load_encoder(path)(images), objective.backbone.cpu().eval()(images), atol=1e-5)
    yield Finding("the encoder saves and loads", same)
