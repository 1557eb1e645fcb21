"""Episodes as users store them, and the checks on their actions, rewards and flags."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from atari_pb.errors import UserError
from atari_pb.specs.task import Discrete, TaskSpec

STEP_KEYS = ("actions", "rewards", "terminals", "truncations")
MOST_ROWS = 1_000_000_000
_FEWEST_FLAGS = 20


class Array(Protocol):
    """An array that is read in consecutive ranges, so that it can be backed by a stream."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Steps(NamedTuple):
    """Actions, rewards and end flags of consecutive transitions. Fields that were not recorded are zero."""

    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    truncations: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        return self.terminals | self.truncations


@dataclass
class Recording:
    """One or more episodes. Row t is a frame, the action then taken, and its result."""

    place: str
    arrays: Mapping[str, Array]
    """`observations`, and the `STEP_KEYS` arrays that were recorded. `observations` may have one extra row."""
    spelling: Mapping[str, str] = field(default_factory=dict)
    """The array's name in the file, for each key that the file names differently."""
    action_count: int | None = None
    """The size of the action set, where the file gives it."""
    warnings: tuple[str, ...] = ()
    ends_episode: bool = True
    """Whether the last transition ends an episode even if it has no flag."""

    def mistake(self, key: str, problem: str) -> UserError:
        return UserError(f"{self.place}: `{self.spelling.get(key, key)}` {problem}")

    @property
    def lacks(self) -> tuple[str, ...]:
        return tuple(key for key in ("actions", "rewards") if key not in self.arrays)


class EpisodeLayout(ABC):
    """A way to store episodes in a folder."""

    @abstractmethod
    def files(self, folder: Path, game_named: Callable[[str], str]) -> dict[str, list[Path]]:
        """Return each game's files in order. `game_named` returns a game's canonical name, or raises a UserError."""

    @abstractmethod
    def recordings(self, path: Path) -> Iterator[Recording]:
        """Yield the file's recordings. Each is readable only until the next is yielded."""

    @abstractmethod
    def checksum(self, path: Path) -> str:
        """Return a checksum of the file's content. Callers cache it until the file's size or times change."""


def natural_order(name: object) -> list[int | str]:
    """Return a sort key under which "2" comes before "10"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", str(name)))]


class CheckedSteps:
    """A reader of actions, rewards and flags. Shapes and types are checked at once, and values as they are read.

    `action_set` is "minimal", "full", or None if the user has not specified it.
    """

    def __init__(self, recording: Recording, task: TaskSpec, action_set: str | None = None) -> None:
        self._recording, self._task, arrays = recording, task, recording.arrays
        for key, array in arrays.items():
            if array.dtype.kind not in "biuf":
                hint = "Nothing is unpickled: save" if array.dtype.hasobject else "Save"
                raise recording.mistake(key, f"has the type {array.dtype}. {hint} it as one array of numbers.")
            if not array.shape or not 0 < array.shape[0] <= MOST_ROWS:
                raise recording.mistake(key, f"has the shape {array.shape}, and must have 1 to {MOST_ROWS:,} rows.")
        self.rows = self._count_rows()
        self.full_actions = self._has_full_actions(action_set)

    def _count_rows(self) -> int:
        recording, actions = self._recording, self._task.actions
        keys = [key for key in STEP_KEYS if key in recording.arrays]
        frames = recording.arrays["observations"].shape[0]
        rows = recording.arrays[keys[0]].shape[0] if keys else frames
        first = f"`{recording.spelling.get(keys[0], keys[0])}` has {rows:,}" if keys else ""
        for key in keys:
            shape = recording.arrays[key].shape
            size = 1 if key != "actions" or isinstance(actions, Discrete) else actions.size
            if shape[1:] != (size,) and (size > 1 or len(shape) > 1):
                wanted = "one number" if size == 1 else f"{size} numbers"
                raise recording.mistake(key, f"has the shape {shape}, and must have {wanted} in each row.")
            if shape[0] != rows:
                raise recording.mistake(key, f"has {shape[0]:,} rows, and {first}. They must be equally long.")
        if frames - rows not in (0, 1):
            raise recording.mistake(
                "observations",
                f"has {frames:,} rows, and {first}. Give the frame before each step, and at most one more at the end.",
            )
        return rows

    def _has_full_actions(self, action_set: str | None) -> bool:
        actions, said = self._task.actions, self._recording.action_count
        if not isinstance(actions, Discrete):
            return False
        sizes = {"minimal": actions.count, "full": actions.most}
        if said is not None and said not in ([sizes[action_set]] if action_set else sizes.values()):
            ours = f"{self._task.name} has {actions.count} in its minimal set and {actions.most} in the full one"
            raise self._recording.mistake(
                "actions", f"uses a set of {said} actions, but {ours}. Check the game, and the data set's `actions`."
            )
        return (said or sizes[action_set or "minimal"]) > actions.count

    def read(self, start: int, stop: int) -> Steps:
        values, actions = {key: self._values(key, start, stop) for key in STEP_KEYS}, self._task.actions

        def require(key: str, right: np.ndarray, rule: str) -> None:
            if len(wrong := np.argwhere(~right)):
                value = values[key][tuple(wrong[0])]
                raise self._recording.mistake(key, f"has {value} in row {start + wrong[0, 0]:,}, but {rule}")

        for key in ("actions", "rewards"):
            require(key, np.abs(values[key].astype(float)) <= np.finfo(np.float32).max, f"{key} must be finite.")
        if isinstance(actions, Discrete):
            count = actions.most if self.full_actions else actions.count
            rule = f"{self._task.name} has actions 0 to {count - 1}."
            if self._recording.action_count is None and np.isin(values["actions"], np.arange(actions.most)).all():
                rule += f" If these index the full set of {actions.most}, give the data set `actions: full`."
            require("actions", np.isin(values["actions"], np.arange(count)), rule)
            values["actions"] = values["actions"].astype(np.int64)
        for key in ("terminals", "truncations"):
            require(key, np.isin(values[key], (0, 1)), "a flag must be 0 or 1.")
            values[key] = values[key].astype(bool)
            if stop - start >= _FEWEST_FLAGS and values[key].mean() > 0.9:
                raise self._recording.mistake(key, "is set in nearly every row. If it means not done, invert it.")
        if stop == self.rows and self._recording.ends_episode and not values["terminals"][-1]:
            values["truncations"][-1] = True
        return Steps(**values)

    def _values(self, key: str, start: int, stop: int) -> np.ndarray:
        actions, array = self._task.actions, self._recording.arrays.get(key)
        shape = (stop - start,) if key != "actions" or isinstance(actions, Discrete) else (stop - start, actions.size)
        return np.zeros(shape) if array is None else np.asarray(array[start:stop]).reshape(shape)
