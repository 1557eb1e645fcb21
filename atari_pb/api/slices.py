"""Writing slices (files of one game's transitions) and reading batches from them, without importing torch."""

import os
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from atari_pb.data.episodes import STEP_KEYS, Array, CheckedSteps, Recording
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Frames, Slice, open_slice
from atari_pb.data.windows import Window, Windows, WindowSampler
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.suites import find_task
from atari_pb.suites.importing import import_recordings
from atari_pb.user_code.environments import register_noted

SliceOrPath = Slice | Path | str


def batches(
    slices: SliceOrPath | Iterable[SliceOrPath], window: Window, batch_size: int, seed: int = 0
) -> Iterator[Windows]:
    """Return an endless iterator of batches of NumPy arrays, in the order that pre-training uses with this `seed`.

    `slices` is one or more slices or their paths. `window` says which frame stacks, actions and rewards a sample has.
    Each epoch has every window once, and no window crosses the end of an episode. A batch has `frames`, `actions`,
    `rewards` and `games`, which numbers the slices' games in alphabetical order.
    """
    with os_errors_explained():
        given = [slices] if isinstance(slices, Slice | str | os.PathLike) else slices
        opened = [piece if isinstance(piece, Slice) else open_slice(piece) for piece in given]
    if not opened or not isinstance(window, Window) or not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise UserError("batches() needs at least one slice, an atari_pb.Window, and a batch_size of at least 1.")
    register_noted(opened[0].game, opened[0].header.get("origin", {}))
    sampler = WindowSampler(opened, window, find_task(opened[0].game))
    if not len(sampler):
        raise UserError(f"No episode in the slices is long enough for {window}.")
    return (sampler.gather(batch_numbers(step, batch_size, len(sampler), seed)) for step in count())


def _array(name: str, values: ArrayLike) -> Array:
    try:
        return values if isinstance(values, Frames) else np.asarray(values)
    except ValueError:
        raise UserError(f"write_slice: `{name}` has rows of unequal shapes.") from None


def write_slice(
    path: Path | str,
    game: str,
    frames: ArrayLike,
    actions: ArrayLike | None,
    rewards: ArrayLike | None,
    terminals: ArrayLike,
    truncations: ArrayLike | None = None,
) -> Path:
    """Save one game's transitions as a slice file, which `open_slice` and `batches` read, and return its path.

    Index t of the arrays holds a frame, the action taken in it, that action's reward, and whether the episode then
    ended (`terminals`) or was cut off (`truncations`). Index 0 starts an episode. For video without actions or
    rewards, pass None for those. The arrays are read and checked like those of an `npz` data set.
    """
    task, spelling = find_task(game), {"observations": "frames"}
    given = dict(zip(("observations", *STEP_KEYS), (frames, actions, rewards, terminals, truncations), strict=True))
    arrays = {key: _array(spelling.get(key, key), values) for key, values in given.items() if values is not None}
    if "observations" not in arrays:
        raise UserError("write_slice: `frames` cannot be None.")
    recording = Recording("write_slice", arrays, spelling, ends_episode=False)
    writer = import_recordings([recording], task, range(CheckedSteps(recording, task).rows))
    writer.origin["kind"] = "write_slice"
    with os_errors_explained():
        writer.save(Path(path))
    return Path(path)
