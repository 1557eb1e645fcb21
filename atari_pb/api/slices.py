"""`batches` and `write_slice`. Neither loads torch."""

import os
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Frames, Slice, SliceWriter, Transitions, open_slice
from atari_pb.data.windows import Window, Windows, WindowSampler
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.specs.task import Discrete, TaskSpec
from atari_pb.suites import find_task

_ROWS_AT_ONCE = 1000
SliceOrPath = Slice | Path | str


def batches(
    slices: SliceOrPath | Iterable[SliceOrPath], window: Window, batch_size: int, seed: int = 0
) -> Iterator[Windows]:
    """Batches of windows without end, in the order in which pre-training with this seed meets them.

    Each epoch has every window once. `games` numbers the slices' games in alphabetical order.
    """
    with os_errors_explained():
        given = [slices] if isinstance(slices, Slice | str | os.PathLike) else slices
        opened = [piece if isinstance(piece, Slice) else open_slice(piece) for piece in given]
    if not opened or not isinstance(window, Window) or not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise UserError("batches() needs at least one slice, an atari_pb.Window, and a batch_size of at least 1.")
    sampler = WindowSampler(opened, window, find_task(opened[0].game))
    if not len(sampler):
        raise UserError(f"No episode in the slices is long enough for {window}.")
    return (sampler.gather(batch_numbers(step, batch_size, len(sampler), seed)) for step in count())


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.shape != shape:
        raise UserError(f"{name} must be numbers of shape {shape}, one a frame, not {array.dtype} {array.shape}.")
    if len(wrong := np.argwhere(~(np.abs(array) <= np.finfo(np.float32).max))):
        raise UserError(f"{name} must be finite, and row {wrong[0, 0]:,} is not.")
    return array


def _actions(task: TaskSpec, values: ArrayLike, rows: int) -> np.ndarray:
    if not isinstance(task.actions, Discrete):
        return _numbers("actions", values, (rows, task.actions.size))
    actions = _numbers("actions", values, (rows,))
    if len(wrong := np.flatnonzero(~np.isin(actions, np.arange(task.actions.count)))):
        row, last = wrong[0], task.actions.count - 1
        raise UserError(f"Row {row:,} has action {actions[row]}, but {task.name} has actions 0 to {last}.")
    return actions


def write_slice(
    path: Path | str,
    game: str,
    frames: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    terminals: ArrayLike,
    truncations: ArrayLike | None = None,
) -> Path:
    """Store transitions for `open_slice`. Row t is a frame, the action then taken, its reward, and whether it ended or
    cut off the episode. Row 0 starts an episode."""
    task = find_task(game)
    pictures = frames if isinstance(frames, Frames) else np.asarray(frames)
    if pictures.dtype != np.uint8 or pictures.shape[1:] != task.observations.frame_shape or not len(pictures):
        raise UserError(
            f"frames must be uint8, with one frame of {task.observations.frame_shape} in each row and no stacks, "
            f"not {pictures.dtype} {pictures.shape}."
        )
    rows = len(pictures)
    given = {
        "rewards": rewards,
        "terminals": terminals,
        "truncations": np.zeros(rows) if truncations is None else truncations,
    }
    fields = [pictures, _actions(task, actions, rows), *(_numbers(name, given[name], (rows,)) for name in given)]
    writer = SliceWriter(task.name)
    writer.origin = {"kind": "write_slice"}
    for start in range(0, rows, _ROWS_AT_ONCE):
        writer.add(Transitions(*(field[start : start + _ROWS_AT_ONCE] for field in fields)))
    with os_errors_explained():
        writer.save(Path(path))
    return Path(path)
