"""Turning a recording's observations into a task's frames, or refusing them."""

import numpy as np

from atari_pb.data.episodes import Recording
from atari_pb.errors import UserError
from atari_pb.specs.task import TaskSpec

_DIMMEST_OF_255 = 8
"""Floats whose maximum lies between 1 and this value fit neither [0, 1] nor [0, 255]."""
_ENOUGH_CHANGES = 4


class FrameReader:
    """A reader of one recording's frames. A suite that accepts more shapes subclasses it."""

    def __init__(self, recording: Recording, task: TaskSpec) -> None:
        self._recording, self._task, array = recording, task, recording.arrays["observations"]
        self._scale: int | None = None
        self._changes = self._shifts = self._reverse_shifts = 0
        self.shape = tuple(size for size in array.shape[1:] if size != 1)
        """The shape of an observation, without its axes of length 1."""
        if array.dtype.kind == "b" or not self.accepts():
            raise self.mistake(f"is {array.dtype} of shape {array.shape}. Each row must be {self.wanted()}.")

    def mistake(self, problem: str) -> UserError:
        return self._recording.mistake("observations", problem)

    def accepts(self) -> bool:
        shape = self._task.observations.frame_shape
        return self.shape == shape or (len(shape) == 3 and self.shape == (*shape[1:], shape[0]))

    def wanted(self) -> str:
        return f"one frame of {self._task.observations.frame_shape}"

    def frames(self, observations: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Convert uint8 observations of `self.shape` to frames. `ends` marks the transitions that end an episode."""
        return observations if self.shape == self._task.observations.frame_shape else np.moveaxis(observations, -1, 1)

    def read(self, start: int, ends: np.ndarray) -> np.ndarray:
        observations = np.asarray(self._recording.arrays["observations"][start : start + len(ends)])
        return self.frames(self._bytes(observations, start).reshape(len(ends), *self.shape), ends)

    def _bytes(self, values: np.ndarray, start: int) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        low, high, is_float = float(values.min()), float(values.max()), values.dtype.kind == "f"
        found = f"has values from {low:g} to {high:g} in rows {start:,} to {start + len(values) - 1:,}"
        if not (low >= 0 and high <= 255) or (is_float and 1 < high < _DIMMEST_OF_255):
            raise self.mistake(f"{found}. Pixels must go from 0 to 255, or as floats from 0 to 1.")
        if not is_float or high == 0:
            return values.astype(np.uint8)
        scale = 255 if high <= 1 else 1
        if self._scale not in (None, scale):
            raise self.mistake(f"{found}, and another scale before. Use 0 to 255 or 0 to 1 throughout.")
        self._scale = scale
        return np.rint(values.astype(np.float32) * scale).astype(np.uint8)

    def are_stacks(self, stacks: np.ndarray, ends: np.ndarray) -> bool | None:
        """Whether most stacks are the previous stack advanced by a frame. None until enough stacks have differed."""
        before, after = stacks[:-1], stacks[1:]

        def same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return (first == second).all(axis=tuple(range(1, first.ndim)))

        changed = ~same(before, after) & ~ends[:-1]
        self._changes += int(changed.sum())
        self._shifts += int((changed & same(before[:, 1:], after[:, :-1])).sum())
        self._reverse_shifts += int((changed & same(before[:, :-1], after[:, 1:])).sum())
        # A majority is enough, since a wrapper may clear the stack when a life is lost.
        return None if self._changes < _ENOUGH_CHANGES else 2 * self._shifts > self._changes

    def newest(self, stacks: np.ndarray, ends: np.ndarray) -> np.ndarray:
        # In a recording that is too short for `are_stacks`, at least one change must be an advance by a frame.
        is_whole = len(stacks) >= self._recording.arrays["observations"].shape[0] - 1
        if self.are_stacks(stacks, ends) is False or (is_whole and self._changes > self._shifts == 0):
            if 2 * self._reverse_shifts > self._changes:
                raise self.mistake("has stacks with the newest frame first. Put it last, or save that frame alone.")
            raise self.mistake(
                f"has rows of {self.shape} that are not stacks of consecutive frames: they may be in colour, or "
                "shuffled. Save one grey frame a step, in time order."
            )
        return stacks[:, -1]
