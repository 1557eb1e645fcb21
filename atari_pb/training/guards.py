"""Checks that a job runs before training, by passing a few samples through a copy of its objective or fine-tuner."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.data.batch import Batch
from atari_pb.data.slice_file import Slice, SliceWriter, Transitions
from atari_pb.data.windows import Windows
from atari_pb.errors import UserError
from atari_pb.models.batch_norm import batch_norms
from atari_pb.models.behaviour import OUTPUTS, WEIGHTS, gradient_sketch, isolated_torch, sketch, tensors_of
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.base import Objective, Targets, WholeBatchObjective
from atari_pb.objectives.finetuner import FineTuner
from atari_pb.seeding import stream
from atari_pb.specs.jobs import EncoderSpec, digest
from atari_pb.specs.site import Compute
from atari_pb.specs.task import Box, Discrete
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner, build_objective
from atari_pb.training.whole_batch import embedded
from atari_pb.user_code.behaviour import Behaviour
from atari_pb.user_code.loading import neighbours_importable

NO_GRADIENT = (
    "gives parts.backbone no gradient, so the untrained backbone would be scored under its name. "
    "Compute the loss from parts.backbone or parts.encoder(), without detaching it, and keep it in parameter_groups()."
)
NOT_FINE_TUNED = (
    "gives the backbone no gradient, though it is not frozen. Compute the loss from batch.features() without "
    "detaching them, and keep the backbone's weights in parameter_groups(); or leave it frozen."
)
SPLIT_ADVICE = (
    "subclass WholeBatchObjective and put whatever spans rows into its batch_loss, as examples/vicreg.py does; "
    "or take negatives from targets.whole_batch, and use LayerNorm or GroupNorm in place of BatchNorm; "
    "or keep the batch whole, on one process with compute={micro_batch: null}"
)
_ROWS, _HALF = range(4), range(2)


def use_running_statistics(objective: Objective) -> None:
    """Put BatchNorm in eval mode if the backbone has any. It may mix samples, since its batches are never split."""
    for layer in batch_norms(objective) if batch_norms(objective.backbone) else ():
        layer.eval()


class Trial:
    """A deterministic test of an objective on the CPU. Every pass starts from the same buffers and random numbers."""

    def __init__(
        self, spec: EncoderSpec, slices: Sequence[Slice], file: Path | None = None, start: nn.Module | None = None
    ) -> None:
        hardware = Hardware(Compute(device="cpu", unpack_gb=0))
        self._learner = learner = Learner(spec, slices, hardware, file=file, start=start)
        self._windows = learner.sampler.gather(np.linspace(0, len(learner.sampler) - 1, len(_ROWS)).astype(np.int64))
        self._start = {name: buffer.clone() for name, buffer in learner.objective.named_buffers()}
        self._logits = list[Tensor]()
        if isinstance(learner.objective, FineTuner) and isinstance(actions := learner.task.actions, Discrete):
            self._logits.append(self._checked_logits(learner.objective, actions.count))

    def _checked_logits(self, finetuner: FineTuner, actions: int) -> Tensor:
        name, window, (batch,) = type(finetuner).__name__, finetuner.window, self._batches(self._windows)
        if not window.actions or 0 not in window.stacks:
            raise UserError(f"{name}'s window lacks the first stack or action. Give it 0 in `stacks`, and actions=1.")
        logits, shape = finetuner.logits(batch.features().detach()), (len(batch), actions)
        if (found := tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__) != shape:
            raise UserError(f"{name}.logits() must give a tensor of (rows, parts.actions), here {shape}, not {found}.")
        trained = self._reached(self._learner.mean_loss(self._batches(self._windows, _ROWS, 0.999)))
        if logits.requires_grad and not self._reached(logits.sum()) & trained:
            raise UserError(
                f"{name} trains no weight that logits() uses, so an untrained policy would be scored. "
                "Compute a part of the loss from those weights, and keep them in parameter_groups()."
            )
        return logits

    def _reached(self, total: Tensor) -> set[Tensor]:
        """The optimiser's weights that get a gradient from this value."""
        weights = self._learner.optimiser.weights
        found = torch.autograd.grad(total, weights, allow_unused=True) if weights and total.requires_grad else ()
        return {weight for weight, gradient in zip(weights, found, strict=False) if gradient is not None}

    def _rewind(self) -> None:
        seed_torch("trial")
        for name, buffer in self._learner.objective.named_buffers():
            if name in self._start and buffer.shape == self._start[name].shape:
                buffer.detach().copy_(self._start[name])

    def _batches(self, windows: Windows, rows: range = _ROWS, progress: float = 0.5) -> list[Batch]:
        self._rewind()
        return self._learner.batches([(rows, windows)], 0, len(_ROWS), progress)

    def _targets(self, windows: Windows) -> dict[str, Tensor]:
        return self._learner.targets(self._batches(windows))

    def _losses(self, windows: Windows, whole: dict[str, Tensor], rows: range = _ROWS) -> Tensor:
        """Return the per-sample outputs: the losses, or the embeddings of a whole-batch objective."""
        (batch,) = self._batches(windows, rows)
        if isinstance(self._learner.objective, WholeBatchObjective):
            return torch.cat(
                [each.reshape(len(batch), -1) for each in embedded(self._learner, batch, whole).values()], 1
            )
        return self._learner.losses(batch, Targets(whole, batch.rows))[0]

    def reaches_the_backbone(self) -> bool:
        """Whether a gradient reaches the backbone at some point of the schedule."""
        losses = (self._learner.mean_loss(self._batches(self._windows, _ROWS, at)) for at in (0.5, 0.0, 0.999))
        return any(self._reached(loss) & set(self._learner.objective.backbone.parameters()) for loss in losses)

    def behaviour(self) -> Behaviour:
        """Fingerprint the objective by its tensors, and by its loss and gradients at both ends of the schedule."""
        objective = self._learner.objective
        sketches, weights = [sketch(each, WEIGHTS) for each in tensors_of(objective)], list(objective.parameters())
        for progress in (0.0, 0.999):
            loss = self._learner.mean_loss(self._batches(self._windows, _ROWS, progress))
            sketches += [
                [OUTPUTS * max(1, abs(value := loss.nan_to_num().item())), value],
                gradient_sketch(loss, weights),
            ]
        sketches += [sketch(each, OUTPUTS) for each in self._logits]
        exact = [repr(objective.window), *(weight.requires_grad for weight in weights)]
        return Behaviour(exact=digest(exact), sketches=[*sketches])

    @torch.no_grad()
    def mixes_rows(self) -> bool:
        """Whether a sample's loss or targets depend on the size of its micro-batch or on the other samples in it."""
        use_running_statistics(self._learner.objective)
        windows, first, last = self._windows, slice(len(_HALF)), slice(len(_HALF), None)
        whole = self._targets(windows)
        losses = self._losses(windows, whole)
        drew = torch.rand(1)
        self._rewind()
        # With equal shapes, independent samples give bitwise equal results, even with dropout.
        noisy = replace(windows, frames=windows.frames.copy())
        noisy.frames[last] = stream("trial").integers(256, size=noisy.frames[last].shape)
        deterministic = torch.equal(drew, torch.rand(1))
        pairs = [(losses, self._losses(noisy, whole)), *zip(whole.values(), self._targets(noisy).values(), strict=True)]
        if not all(_close(one[first], other[first], 1e-6) for one, other in pairs):
            return True
        return deterministic and not _close(losses[last], self._losses(windows[last], whole, _ROWS[last]), 1e-2)


def _close(one: Tensor, other: Tensor, tolerance: float) -> bool:
    one, other = one.double().nan_to_num(0, 0, 0), other.double().nan_to_num(0, 0, 0)
    return bool((one - other).abs().max() <= tolerance * max(1e-3, one.abs().max().item()))


def guard(
    learner: Learner, slices: Sequence[Slice], file: Path | None, start: nn.Module | None, processes: int
) -> None:
    """Raise `UserError` if the objective cannot train the backbone, or if splitting the batch changes its loss."""
    spec, name = learner.spec, learner.spec.objective.rpartition(":")[2]
    parts = list(learner.micro_batches(range(spec.training.batch_size), len(learner.objective.window.stacks)))
    trial = Trial(spec, slices, file, start)
    if spec.frozen:  # with a frozen backbone, the batch is never split
        return
    if not trial.reaches_the_backbone():
        raise UserError(f"{name} {NO_GRADIENT if spec.frozen is None else NOT_FINE_TUNED}")
    if len(parts) * processes > 1 and trial.mixes_rows():
        raise UserError(
            f"{name}'s loss depends on how the batch is split, and compute.micro_batch or several processes "
            f"split it here. To fix that, {SPLIT_ADVICE}."
        )


def _noise(game: str, rows: int) -> Slice:
    task, rng, writer = TASKS[game], stream("noise", game), SliceWriter(game)
    frames = rng.integers(256, size=(rows, *task.observations.frame_shape), dtype=np.uint8)
    space = task.actions
    actions = rng.uniform(-1, 1, (rows, space.size)) if isinstance(space, Box) else rng.integers(space.count, size=rows)
    writer.add(
        Transitions(
            frames, actions, rng.integers(2, size=rows).astype(float), np.zeros(rows, bool), np.arange(rows) == rows - 1
        )
    )
    return writer.opened()


def _noise_for(spec: EncoderSpec, games: Sequence[str], file: Path | None, start: nn.Module | None) -> list[Slice]:
    rows = build_objective(spec, games, file, start).window.reach(game_over=False) + 2 * len(_ROWS)
    return [_noise(game, rows) for game in games]


def objective_behaviour(file: Path, spec: EncoderSpec, game: str) -> Behaviour:
    """Fingerprint a user's objective on a fixed batch, independently of the seed and schedule. Planning calls this."""
    backbone = spec.model.backbone if spec.model.backbone in BACKBONES else "small_cnn"
    model = spec.model.model_copy(update={"backbone": backbone, "arguments": {}})
    spec = spec.model_copy(update={"model": model, "seed": 0})
    with isolated_torch(), neighbours_importable(file):
        return Trial(spec, _noise_for(spec, [game], file, None), file).behaviour()


def try_backbone(
    spec: EncoderSpec, games: Sequence[str], file: Path | None, start: nn.Module, compute: Compute, processes: int
) -> None:
    """Run `guard` on random frames, so that a backbone can be checked before any data exists."""
    hardware = Hardware(Compute(device="cpu", micro_batch=compute.micro_batch, unpack_gb=0))
    with neighbours_importable(file):
        slices = _noise_for(spec, games, file, start)
        guard(Learner(spec, slices, hardware, file=file, start=start), slices, file, start, processes)
