"""What 10,000 rows cost from a full-size DQN Replay checkpoint: `python -m benchmarks.download`.

The file has 1,000,000 rows: 20,000 of real random play, repeated. It is served over HTTP on loopback. The baseline
is what the authors' code does, which needs 8 GB of memory: unpack it all, and keep the start.
"""

import gzip
import io
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

from atari_pb import AtariEnv, open_slice
from tests.support import mirrors
from tests.support.server import Server

GAME, ROWS, PLAYED, WANTED = "Seaquest", 1_000_000, 20_000, 10_000
BASELINE = "import gzip, sys, numpy; numpy.save(sys.argv[2], numpy.load(gzip.open(sys.argv[1]))[:10000])"


def random_play() -> dict[str, np.ndarray]:
    env, rng, episodes = AtariEnv(GAME), np.random.default_rng(0), []
    while sum(len(episode.actions) for episode in episodes) < PLAYED:
        stack, steps, over = env.reset(seed=len(episodes))[0], [], False
        while not over:
            frame, action = stack[-1], rng.choice(env.actions)
            stack, reward, over, _, _ = env.step(action)
            steps.append((frame, action, np.sign(reward)))
        episodes.append(mirrors.Episode(*map(np.array, zip(*steps, strict=True))))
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


def measure(code: str, *arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of a new Python process."""
    peak = "; print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code + peak, *map(str, arguments)], text=True)
    return time.perf_counter() - started, int(printed.split()[-1]) * 1024 / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Server(Path(name) / "served") as server:
        out = Path(name) / "out.slice"
        print("writing the checkpoint", file=sys.stderr)
        for field, array in random_play().items():
            write_repeated(mirrors.dqn_file(server.root, field, GAME), array)
        size = sum(path.stat().st_size for path in server.root.rglob("*.gz"))
        flags = ["--source", server.url, "--game", GAME, "--run", 1, "--checkpoint", 1, "--rows", WANTED, "--out", out]
        seconds, megabytes = measure("from atari_pb.cli import main; main()", "slice", *flags)
        assert len(open_slice(out)) == WANTED
        whole = measure(BASELINE, mirrors.dqn_file(server.root, "observation", GAME), Path(name) / "out.npy")
        print(f"| {GAME} | fetched of {size / 1e6:.0f} MB | peak memory | time |\n|---|---|---|---|")
        print(f"| `atari-pb slice` | {server.sent / size:.2%} | {megabytes:,.0f} MB | {seconds:.1f} s |")
        print(
            f"| unpack it all | 100% | {whole[1]:,.0f} MB | {whole[0]:.1f} s, {whole[0] / seconds:.0f} times as long |"
        )


if __name__ == "__main__":
    main()
