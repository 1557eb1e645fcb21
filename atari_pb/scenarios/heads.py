"""The heads of several runs as one batched network, and their joint policy on a shared encoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.models.precision import full_precision
from atari_pb.training.devices import Hardware, HostCopy
from atari_pb.training.frozen import FrozenEncoder
from atari_pb.training.optimiser import stacked


def neck_and_layer_of_runs(weights: Sequence[Tensor], features: Tensor) -> Tensor:
    """Apply each run's `neck_and_layer`, given stacked weights and features of shape (runs, N, C, H, W)."""
    *neck, weight, bias = weights
    if neck[0].dim() == features.dim():
        embedding, gain, offset, *neck = neck
        # Use `sum`: the backward pass of `mean` materialises the full gradient, which takes half of a CPU step.
        pooled = (features * embedding).sum((3, 4)) / features.shape[3:].numel()
        hidden = torch.addcmul(offset[:, None], nn.functional.layer_norm(pooled, pooled.shape[2:]), gain[:, None]).mT
    else:
        hidden = features.flatten(2).mT
    for matrix, shift in zip(neck[::2], neck[1::2], strict=True):  # samples are columns: no gradient is transposed
        hidden = torch.baddbmm(shift[..., None], matrix, hidden).relu()
    return torch.baddbmm(bias[:, 0], hidden.mT, weight[:, 0])


class Heads(nn.Module):
    """Several runs' heads with stacked weights. Each head's weights become views, so it can still save and act alone.

    Action counts are padded to the largest count of any run. In this class, `values` returns a logit per action.
    """

    def __init__(self, heads: Sequence[Any], hardware: Hardware) -> None:
        super().__init__()
        self._hardware = hardware
        columns = zip(*(head.parameters() for head in heads), strict=True)
        self.weights = nn.ParameterList(nn.Parameter(stacked(each), each[0].requires_grad) for each in columns)
        starts, stops = np.array([(head.allowed.start, head.allowed.stop) for head in heads]).T[..., None, None]
        actions = np.arange(stops.max())
        self.padding = to_device(actions >= stops, hardware.device)
        self._barred = to_device((actions >= stops) | (actions < starts), hardware.device)
        self._chosen: tuple[tuple[int, ...], list[Tensor]] = (), []

    def values(self, features: Tensor, weights: Sequence[Tensor], padding: Tensor) -> Tensor:
        full = self._hardware.precision == "fp16"  # use fp32, as fp16 would need a loss scale for each run
        with full_precision(features) if full else self._hardware.autocast():
            logits = neck_and_layer_of_runs(weights, features.float() if full else features)
        return logits.masked_fill(padding, -torch.inf)

    def forward(self, features: Tensor) -> Tensor:
        return self.values(features, list(self.weights), self.padding)

    @torch.no_grad()
    def greedy(self, features: Tensor, runs: tuple[int, ...] = ()) -> Tensor:
        """Return the best allowed action per feature map. Pass a subset of `runs` only after training."""
        of_runs = [*self.weights, self.padding, self._barred]
        if runs and runs != self._chosen[0]:
            places = to_device(np.array(runs), features.device)
            self._chosen = runs, [tensor.index_select(0, places) for tensor in of_runs]
        *weights, padding, barred = self._chosen[1] if runs else of_runs
        return self.values(features, weights, padding).masked_fill(barred, -torch.inf).argmax(2)


class JointPolicy:
    """The batched policy of several runs. Episodes are numbered run by run, with `episodes` episodes in each run.

    Actions are copied to the host asynchronously. An episode whose features are not finite gets the action -1.
    """

    def __init__(self, encoder: FrozenEncoder, heads: Heads, episodes: int, hardware: Hardware) -> None:
        self._encoder, self._heads, self._episodes, self._device = encoder, heads, episodes, hardware.device

    def __call__(self, stacks: np.ndarray, episodes: np.ndarray, *_: object) -> HostCopy:
        features = self._encoder.of_stacks(stacks).float()
        # The episodes are sorted. Arrange them in a grid with one row per run, padded to the longest row.
        runs, firsts, counts = np.unique(episodes // self._episodes, return_index=True, return_counts=True)
        shape, grid = (len(runs), int(counts.max())), features
        places = np.arange(len(episodes)) + (np.arange(len(runs)) * shape[1] - firsts).repeat(counts)
        if ragged := len(episodes) < shape[0] * shape[1]:
            index = to_device(places, self._device)
            grid = features.new_zeros(shape[0] * shape[1], *features.shape[1:]).index_copy_(0, index, features)
        actions = self._heads.greedy(grid.unflatten(0, shape), tuple(runs.tolist())).flatten()
        finite = features.flatten(1).sum(1).isfinite()
        return HostCopy(torch.where(finite, actions.index_select(0, index) if ragged else actions, -1))
