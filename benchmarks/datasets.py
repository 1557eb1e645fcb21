"""How the cost of importing a user's data set, one compressed npz file, grows with its size."""

import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from atari_pb.suites.episode_folder import EpisodeFolder
from benchmarks.measuring import in_new_process, megabytes, seconds
from benchmarks.table import Row

GAME, EPISODE = "MsPacman", 2000
USUAL_ROWS = 50_000
"""A game's demonstrations in the paper."""


def write_npz(folder: Path, frames: np.ndarray, rows: int) -> None:
    """One compressed file, with the same episode again and again. It is written as a stream, to save memory."""
    (folder / GAME).mkdir(parents=True)
    steps = np.arange(rows)
    arrays = {"actions": steps % 9, "rewards": (steps % 50 == 0) * 10.0, "terminals": (steps + 1) % len(frames) == 0}
    with zipfile.ZipFile(folder / GAME / "all.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, values in arrays.items():
            with archive.open(f"{key}.npy", "w") as file:
                np.save(file, values)
        with archive.open("observations.npy", "w", force_zip64=True) as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (rows, *frames.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, rows, len(frames)):
                file.write(frames[: rows - start].tobytes())


def _opened(folder: Path) -> EpisodeFolder:
    return EpisodeFolder("mine", "npz", str(folder), None, folder.with_suffix(".results"))


def imported(folder: Path) -> tuple[float, float]:
    """Seconds from the files to a slice on disk, and the peak of memory."""
    started, data = time.perf_counter(), _opened(folder)
    writer = data.read(data.spec(GAME, range(data.rows(GAME))), folder)
    assert writer is not None
    writer.save(folder / "all.slice")
    return time.perf_counter() - started, megabytes("VmHWM")


def measure(rows: int = USUAL_ROWS) -> Iterator[Row]:
    from benchmarks.inputs import random_play  # not in the measured processes, whose memory it would blur

    frames = random_play(GAME, min(EPISODE, rows)).opened().frames[:]
    with tempfile.TemporaryDirectory() as root:
        usual, large = Path(root) / "usual", Path(root) / "large"
        write_npz(usual, frames, rows)
        write_npz(large, frames, 10 * rows)
        first_plan = seconds(lambda: _opened(large).rows(GAME))
        few, many = (in_new_process(imported, folder) for folder in (usual, large))
    ours, baseline = (f"{taken:.1f} s, {memory:.0f} MB" for taken, memory in (many, few))
    yield Row(f"importing {10 * rows:,} transitions (npz)", ours, f"{rows:,}: {baseline}")
    yield Row("planning that import", f"{first_plan:.2f} s")
