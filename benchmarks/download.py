"""From a full-size DQN Replay checkpoint, served over HTTP on loopback, to a slice of 10,000 rows.

The file has 1,000,000 rows: 20,000 of real random play, repeated. The baseline needs 8 GB of memory.
"""

import gzip
import io
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from atari_pb import open_slice
from benchmarks.inputs import random_play
from benchmarks.table import Row
from tests.support import mirrors
from tests.support.server import Server

GAME, ROWS, PLAYED, WANTED = "Seaquest", 1_000_000, 20_000, 10_000
BASELINE = "import gzip, sys, numpy; numpy.save(sys.argv[2], numpy.load(gzip.open(sys.argv[1]))[:10000])"


def played() -> dict[str, np.ndarray]:
    piece = random_play(GAME, PLAYED).opened()
    fields = (piece.frames[:], piece.actions, piece.rewards)
    episodes = [mirrors.Episode(*(field[rows.start : rows.stop] for field in fields)) for rows in piece.episodes()]
    return {name: array[:PLAYED] for name, array in mirrors.joined(episodes, padding=3).items()}


def write_repeated(path: Path, array: np.ndarray) -> None:
    """One gzip stream. A flushed deflate block can be repeated, which saves compressing 7 GB."""
    header = io.BytesIO()
    description = {"descr": array.dtype.str, "fortran_order": False, "shape": (ROWS, *array.shape[1:])}
    np.lib.format.write_array_header_1_0(header, description)
    deflater, content = zlib.compressobj(9, wbits=-15), array.tobytes()
    start, block = (
        deflater.compress(part) + deflater.flush(zlib.Z_FULL_FLUSH) for part in (header.getvalue(), content)
    )
    checksum, repeats = zlib.crc32(header.getvalue()), ROWS // PLAYED
    for _ in range(repeats):
        checksum = zlib.crc32(content, checksum)
    end = deflater.flush() + struct.pack("<II", checksum, (header.tell() + repeats * len(content)) % 2**32)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(b"")[:10] + start + block * repeats + end)


def timed(code: str, *arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of a new Python process."""
    peak = "; print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code + peak, *map(str, arguments)], text=True)
    return time.perf_counter() - started, int(printed.split()[-1]) * 1024 / 1e6


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, Server(Path(name) / "served") as server:
        out = Path(name) / "out.slice"
        for field, array in played().items():
            write_repeated(mirrors.dqn_file(server.root, field, GAME), array)
        size = sum(path.stat().st_size for path in server.root.rglob("*.gz"))
        flags = ["--source", server.url, "--game", GAME, "--run", 1, "--checkpoint", 1, "--rows", WANTED, "--out", out]
        seconds, megabytes = timed("from atari_pb.cli import main; main()", "slice", *flags)
        assert len(open_slice(out)) == WANTED
        whole = timed(BASELINE, mirrors.dqn_file(server.root, "observation", GAME), Path(name) / "out.npy")
        yield Row("slicing 10,000 transitions, time", f"{seconds:.2f} s", f"{whole[0]:.1f} s", whole[0] / seconds)
        yield Row("slicing, memory", f"{megabytes:,.0f} MB", f"{whole[1]:,.0f} MB", whole[1] / megabytes)
        yield Row("slicing, download", f"{server.sent / 1e6:.1f} MB", f"{size / 1e6:.0f} MB", size / server.sent)
