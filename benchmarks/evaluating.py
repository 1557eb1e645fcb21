"""`evaluate` at the scale `open` in a new process on one core: its processor time, its memory and its estimate."""

import argparse
import ctypes
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import ROOT

_EVALUATE = """import atari_pb, json, sys
encoder = sys.argv[1]
if encoder == "small_cnn":  # as a module of the user's
    from atari_pb.models.backbones import seeded_backbone
    from atari_pb.suites import DEFAULT_OBSERVATIONS
    encoder = seeded_backbone(encoder, DEFAULT_OBSERVATIONS, 7)
print(atari_pb.evaluate(encoder, **json.loads(sys.argv[2])))"""
_SET_CHILD_SUBREAPER = 36


class Usage(NamedTuple):
    seconds: float
    """User and system time of all its processes."""
    peak_gb: float
    """The largest sum of their proportional set sizes."""
    largest_gb: float
    output: str


def usage(command: list[str], folder: Path, code: Path = ROOT) -> Usage:
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # the fork server outlives its parent, and must count too
    before, peak, largest = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), 0, 0
    with (folder / "output.txt").open("w+") as output:
        pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0))), *command]
        environment = os.environ | {"PYTHONPATH": str(code)}
        child = subprocess.Popen(pinned, cwd=folder, env=environment, stdout=output, stderr=output)
        while child.poll() is None:
            time.sleep(1)
            with suppress(psutil.Error):
                sizes = [0, *(each.memory_full_info().pss for each in psutil.Process().children(recursive=True))]
                peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
        with suppress(ChildProcessError):
            while os.wait():
                pass
    text = (folder / "output.txt").read_text()
    if child.returncode:
        raise RuntimeError(text)
    return Usage(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, peak / 1e9, largest / 1e9, text)


def evaluated(encoder: str, folder: Path, **settings: Any) -> Usage:
    return usage([sys.executable, "-c", _EVALUATE, encoder, json.dumps({"scale": "open", **settings})], folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluating", description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("--games", nargs="+")
    parser.add_argument("--folder", type=Path, help="where to keep the results; by default an empty, temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        used = evaluated(options.encoder, options.folder or Path(scratch), games=options.games)
    print(*re.findall(r"estimate: .*", used.output))
    print(f"{used.seconds / 60:.1f} minutes, {used.peak_gb:.2f} GB, and {used.largest_gb:.2f} GB in one process")


if __name__ == "__main__":
    main()
