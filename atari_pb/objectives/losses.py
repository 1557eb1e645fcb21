"""Losses shared by several objectives. Each returns one value per sample."""

from torch import Tensor
from torch.nn import functional as F

from atari_pb.models.distributional import of_actions
from atari_pb.models.precision import full_precision
from atari_pb.objectives.base import Loss


def classify(logits: Tensor, labels: Tensor) -> Loss:
    """Return cross-entropy and accuracy. Classes are the last dimension, and middle dimensions are averaged."""
    losses = F.cross_entropy(logits.float().flatten(0, -2), labels.flatten(), reduction="none")
    return losses.view(len(logits), -1).mean(1), {"accuracy": (logits.argmax(-1) == labels).float()}


def similarities(predictions: Tensor, candidates: Tensor) -> Tensor:
    with full_precision(predictions):
        return predictions.float() @ candidates.float().T


def info_nce(predictions: Tensor, candidates: Tensor, positives: Tensor) -> Loss:
    """InfoNCE on dot products. `positives` has the index of each prediction's positive among `candidates`."""
    return classify(similarities(predictions, candidates), positives)


def conservative_penalty(masked_values: Tensor, actions: Tensor) -> Tensor:
    """Return CQL's penalty for each state s and demonstrated action a_t: log sum_a exp Q(s, a) - Q(s, a_t)."""
    return masked_values.logsumexp(1) - of_actions(masked_values, actions)
