"""C51: distributions of returns on a fixed support."""

import torch
from torch import Tensor


def project(probabilities: Tensor, returns: Tensor, discounts: Tensor, support: Tensor) -> Tensor:
    """Project `returns + discounts * Z` onto the support. `probabilities` is Z's distribution, of shape (N, atoms).

    Each shifted atom's mass is split between its two neighbours. Mass outside the support goes to the nearest end.
    """
    gap = (support[-1] - support[0]) / (len(support) - 1)
    moved = (returns[:, None] + discounts[:, None] * support - support[0]) / gap
    moved = moved.clamp(0, len(support) - 1)
    below = moved.floor().clamp(max=len(support) - 2)
    upper_share = (moved - below) * probabilities
    projected = torch.zeros_like(upper_share)
    projected.scatter_add_(1, below.long(), probabilities - upper_share)
    return projected.scatter_add_(1, below.long() + 1, upper_share)


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """Select each sample's entry for its action, from values of shape (N, actions, ...)."""
    return values[torch.arange(len(values), device=values.device), actions]
