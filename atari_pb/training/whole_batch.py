"""Gradient caching: the gradient of a whole-batch loss, in the memory of one micro-batch.

Every sample is embedded without gradients, and the loss is differentiated with respect to the embeddings. Each
micro-batch is then embedded again, with the same random numbers, to backpropagate those gradients to the weights.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.errors import UserError
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.base import Loss, Targets, WholeBatchObjective
from atari_pb.training.optimiser import Optimiser
from atari_pb.training.updater import Updater, joined, learnable


def embedded(updater: Updater, batch: Batch, targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A batch's embeddings in full precision, whatever the backbone ran in."""
    embeddings = updater.forward(batch, Targets(targets, batch.rows))
    if not (isinstance(embeddings, Mapping) and embeddings):
        raise UserError("embed() must return a dict of tensors, each with one entry per row.")
    for name, rows in embeddings.items():
        if not isinstance(rows, Tensor) or rows.shape[:1] != (len(batch),):
            found = f"the shape {tuple(rows.shape)}" if isinstance(rows, Tensor) else type(rows).__name__
            raise UserError(f"embed() must give one entry per row, and for {len(batch)} rows '{name}' has {found}.")
    return {name: rows.float() if rows.is_floating_point() else rows for name, rows in embeddings.items()}


def batch_loss(objective: WholeBatchObjective, embeddings: dict[str, Tensor], targets: Mapping[str, Tensor]) -> Loss:
    first = next(iter(embeddings.values()))
    result = objective.batch_loss(dict(embeddings), Targets(targets, torch.arange(len(first), device=first.device)))
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise UserError("batch_loss() must return a pair: the loss, and a dict of metrics to log.")
    if result[0].shape not in ((), (len(first),)):
        raise UserError(f"batch_loss() must give one value, or one per row, not the shape {tuple(result[0].shape)}.")
    return result[0].mean(), result[1]


@contextmanager
def _buffers_kept(module: nn.Module) -> Iterator[None]:
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    yield
    for name, buffer in module.named_buffers():
        buffer.copy_(before[name])


def _differentiate(optimiser: Optimiser, loss: Tensor, embeddings: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the gradients of the embeddings, and set those of the weights that the loss uses directly.

    This avoids `backward`, with which DistributedDataParallel would mark those weights as ready too early.
    """
    inputs = {name: rows for name, rows in embeddings.items() if rows.requires_grad}
    grads = torch.autograd.grad(optimiser.scaled(loss), [*inputs.values(), *optimiser.weights], allow_unused=True)
    for weight, grad in zip(optimiser.weights, grads[len(inputs) :], strict=True):
        # The fused step needs a gradient with the same memory layout as its weight.
        weight.grad = None if grad is None else torch.empty_like(weight).copy_(grad)
    return {
        name: torch.zeros_like(rows) if grad is None else grad
        for (name, rows), grad in zip(inputs.items(), grads, strict=False)
    }


def accumulate(updater: Updater, batches: Sequence[Batch], batch_size: int, key: object) -> None:
    """Accumulate one step's gradients, for a per-sample or a whole-batch objective. `key` seeds the step.

    Every process computes the same whole-batch loss, so the weights that the loss uses directly need no averaging.
    """
    if not isinstance(objective := updater.objective, WholeBatchObjective):
        return updater.accumulate(batches, batch_size)
    processes, targets = updater.processes, updater.whole_targets(batches, batch_size)

    def embed(number: int) -> dict[str, Tensor]:
        seed_torch("embed", key, processes.rank, number)
        return embedded(updater, batches[number], targets)

    if in_one_pass := len(batches) == 1:
        own = embed(0)
    else:
        with torch.no_grad(), _buffers_kept(objective):
            own = joined([embed(number) for number in range(len(batches))])
    whole = {
        name: processes.gather(rows.detach(), batch_size).requires_grad_(rows.is_floating_point())
        for name, rows in own.items()
    }
    seed_torch("batch loss", key)
    loss, metrics = batch_loss(objective, whole, targets)
    updater.metrics.add({"loss": loss, **metrics})
    grads = _differentiate(updater.optimiser, learnable(loss), whole)
    for number, batch in enumerate(batches):
        with updater.averaging(batch is batches[-1]):
            again = own if in_one_pass else embed(number)
            names = [name for name in grads if again[name].requires_grad]
            # DistributedDataParallel divides by the number of processes, so multiply by that number here.
            gradients = [grads[name][batch.rows] * processes.count for name in names]
            torch.autograd.backward([again[name] for name in names], gradients)
