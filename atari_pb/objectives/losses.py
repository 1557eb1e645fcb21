"""Losses that several objectives share. Each gives one value per row."""

from torch import Tensor
from torch.nn import functional as F

from atari_pb.models.distributional import of_actions
from atari_pb.models.precision import full_precision
from atari_pb.objectives.base import Loss


def classify(logits: Tensor, labels: Tensor) -> Loss:
    """Cross-entropy over the last dimension, averaged over any between the first and the last."""
    losses = F.cross_entropy(logits.float().flatten(0, -2), labels.flatten(), reduction="none")
    return losses.view(len(logits), -1).mean(1), {"accuracy": (logits.argmax(-1) == labels).float()}


def similarities(predictions: Tensor, candidates: Tensor) -> Tensor:
    with full_precision(predictions):
        return predictions.float() @ candidates.float().T


def info_nce(predictions: Tensor, candidates: Tensor, positives: Tensor) -> Loss:
    """Tell, by dot product, the candidate numbered in `positives` from all others."""
    return classify(similarities(predictions, candidates), positives)


def conservative_penalty(masked_values: Tensor, actions: Tensor) -> Tensor:
    """CQL's log sum_a exp Q(s, a) - Q(s, a_t)."""
    return masked_values.logsumexp(1) - of_actions(masked_values, actions)
