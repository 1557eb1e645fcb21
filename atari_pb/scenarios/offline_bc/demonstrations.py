"""Sampling and storage of one task's demonstrations."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.augmentation import to_device
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.scenarios.feature_cache import MemoryBudget
from atari_pb.suites import TASKS

_BATCH = 128


class SpreadSampler(WindowSampler):
    """A sampler of up to `most` evenly spaced transitions, or longer windows, of one game."""

    def __init__(self, slices: Sequence[Slice], most: int | None = None, window: Window | None = None) -> None:
        super().__init__(slices, window or Window(actions=1), TASKS[slices[0].game])
        total = super().__len__()
        count = min(total, most or total)
        self._numbers = np.arange(count) * total // max(count, 1)

    def __len__(self) -> int:
        return len(self._numbers)

    def _locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return super()._locate(self._numbers[numbers])

    def distinct_stacks(self) -> tuple["SpreadSampler", np.ndarray]:
        """Return a sampler of these windows' distinct stacks, and the (windows, stacks) indices into that sampler.

        A stack past the end of an episode, whose discount is 0, is replaced by the episode's last stack.
        """
        stacks, (_, _, steps, stops) = SpreadSampler(self._slices), self._locate(np.arange(len(self)))
        rows = self.stack_rows()[:, -1:] + np.minimum(self.window.stacks, (stops - 1 - steps)[:, None])
        stacks._numbers, places = np.unique(np.searchsorted(stacks.stack_rows()[:, -1], rows), return_inverse=True)
        return stacks, places.reshape(rows.shape)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the stacks and actions of all transitions, in order and without augmentation."""
        for first in range(0, len(self), _BATCH):
            batch = self.gather(np.arange(first, min(first + _BATCH, len(self))))
            yield batch.frames.reshape(len(batch.frames), *self._task.observations.shape), batch.actions[:, 0]


class Demonstrations:
    """One task's stacks and actions. Frames are kept unpacked if `budget` allows, or else unpacked per batch."""

    def __init__(
        self, slices: Sequence[Slice], sampler: WindowSampler, device: torch.device, budget: MemoryBudget | None
    ) -> None:
        self.sampler, self._device, self._rows = sampler, device, sampler.stack_rows()
        self.actions = np.concatenate([piece.actions for piece in slices])[self._rows[:, -1]].astype(np.int64)
        self._frames: Tensor | None = None
        shape = (sum(map(len, slices)) + 1, *slices[0].frames.shape[1:])
        if budget is None:
            return
        place = budget.device_for(size := math.prod(shape))
        if place.type == "cpu":
            if size > budget.unpacked:
                return
            budget.unpacked -= size
        self._frames = torch.zeros(shape, dtype=torch.uint8, device=place)
        self._rows %= len(self._frames)  # the last frame stays black
        for piece, into in zip(slices, self._frames.split([*map(len, slices), 1]), strict=False):
            into.copy_(to_device(piece.frames[:], place))

    def read(self, numbers: np.ndarray) -> np.ndarray:
        """Do the CPU's part of fetching these stacks. This method is thread-safe."""
        if self._frames is None:
            return self.sampler.gather(numbers).frames
        return self._frames.numpy()[self._rows[numbers]] if self._frames.is_cpu else self._rows[numbers]

    def stacks(self, read: np.ndarray) -> Tensor:
        sent = to_device(read, self._device)
        return (sent if self._frames is None or self._frames.is_cpu else self._frames[sent]).flatten(1, -3)
