"""Slices: their size on disk, the speed of drawing batches, and the cost of opening many.

A batch has 512 windows, as bytes. "Unpacked" is `compute.unpack_gb`. Start-up opens and checks the slices and draws
one batch, with the files in the page cache, and is the best of three.
"""

import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice, open_slice
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.suites.atari.games import GAMES
from benchmarks.inputs import BUSY_GAMES, random_play
from benchmarks.measuring import cores, in_new_process, megabytes, side_by_side
from benchmarks.table import Row

BATCH, FUTURE = 512, 3
ATC = Window(stacks=(0, FUTURE))


class HDF5Samples(Dataset[Any]):
    """Uncompressed arrays, and seven reads a sample."""

    def __init__(self, path: Path, slices: list[Slice]) -> None:
        with h5py.File(path, "w") as file:
            file["frames"] = np.concatenate([piece.frames[:] for piece in slices])
            for name in ("actions", "rewards", "terminals"):
                file[name] = np.concatenate([getattr(piece, name) for piece in slices])
            file["returns"] = file["rewards"][:]
            file["games"] = np.repeat(np.arange(len(slices)), [len(piece) for piece in slices])
        self._frames, *self._fields = map(
            h5py.File(path).__getitem__, ("frames", "actions", "rewards", "terminals", "returns", "games")
        )

    def __len__(self) -> int:
        return len(self._frames) - 4 - FUTURE

    def __getitem__(self, row: int) -> list[np.ndarray]:
        stacks = [self._frames[first : first + 4] for first in (row, row + FUTURE)]
        return stacks + [field[row : row + 4] for field in self._fields]


def batches(sampler: WindowSampler) -> Iterator[torch.Tensor]:
    for step in count():
        yield torch.from_numpy(sampler.gather(batch_numbers(step, BATCH, len(sampler), 0)).frames)


def start_up(paths: list[Path]) -> tuple[float, float]:
    """Seconds to the first batch, and private megabytes after twenty batches."""
    started = time.perf_counter()
    source = batches(WindowSampler(list(map(open_slice, paths)), ATC, GAMES[BUSY_GAMES[0]]))
    next(source)
    taken = time.perf_counter() - started
    for _ in range(19):
        next(source)
    return taken, megabytes("RssAnon")


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{game}.slice" for game in BUSY_GAMES]
        for game, path in zip(BUSY_GAMES, paths, strict=True):
            random_play(game).save(path)
        slices = list(map(open_slice, paths))
        sizes = {piece.game: piece.path.stat().st_size / len(piece) for piece in slices}
        largest, mean = max(sizes.values()), sum(sizes.values()) / len(sizes)
        for stage, size in (("10M frames on disk, mean", mean), ("10M frames, worst game", largest)):
            yield Row(stage, f"{size * 1e7 / 1e9:.1f} GB", f"{84 * 84 * 1e7 / 1e9:.1f} GB", 84 * 84 / size)

        loader = DataLoader(HDF5Samples(Path(folder) / "all.h5", slices), BATCH, shuffle=True)
        sources = [
            iter(loader),
            *(batches(WindowSampler(slices, ATC, GAMES[BUSY_GAMES[0]], unpack_gb=size)) for size in (0, 1)),
        ]
        with cores(1):
            theirs, packed, unpacked = side_by_side(*(source.__next__ for source in sources), rounds=40)
        for kind, taken in (("compressed", packed), ("unpacked", unpacked)):
            rates = (f"{BATCH / each:,.0f} windows/s" for each in (taken, theirs))
            yield Row(f"ATC batches, {kind}", next(rates), next(rates), theirs / taken)

        few, many = (min(in_new_process(start_up, paths * (n // len(paths))) for _ in range(3)) for n in (100, 1000))
        yield Row(
            "opening 1,000 slices", f"{many[0]:.2f} s, {many[1]:.0f} MB", f"100 slices: {few[0]:.2f} s, {few[1]:.0f} MB"
        )
