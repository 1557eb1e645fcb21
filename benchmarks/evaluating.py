"""`evaluate` at the scale `open` in a new process: its processor time, elapsed time, memory and estimate."""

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
subject = json.loads(sys.argv[1])
if subject == "small":  # as a module of the user's
    subject = atari_pb.load_encoder("open:bc")
print(atari_pb.evaluate(subject, **json.loads(sys.argv[2])))"""
_SET_CHILD_SUBREAPER = 36


class Usage(NamedTuple):
    seconds: float
    """User and system time of all its processes."""
    elapsed: float
    peak_gb: float
    """The largest sum of their proportional set sizes."""
    largest_gb: float
    output: str


def usage(command: list[str], folder: Path, code: Path = ROOT, cores: int = 1) -> Usage:
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)  # the fork server outlives its parent, and must count too
    before, peak, largest = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), 0, 0
    with (folder / "output.txt").open("w+") as output:
        pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:])), *command]
        environment, started = os.environ | {"PYTHONPATH": str(code)}, time.monotonic()
        child = subprocess.Popen(pinned, cwd=folder, env=environment, stdout=output, stderr=output)
        while child.poll() is None:
            time.sleep(1)
            with suppress(psutil.Error):
                sizes = [0, *(each.memory_full_info().pss for each in psutil.Process().children(recursive=True))]
                peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
        elapsed = time.monotonic() - started
        with suppress(ChildProcessError):
            while os.wait():
                pass
    text = (folder / "output.txt").read_text()
    if child.returncode:
        raise RuntimeError(text)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return Usage(seconds, elapsed, peak / 1e9, largest / 1e9, text)


def evaluated(subject: object, folder: Path, cores: int = 1, **settings: Any) -> Usage:
    arguments = map(json.dumps, (subject, {"scale": "open", **settings}))
    return usage([sys.executable, "-c", _EVALUATE, *arguments], folder, cores=cores)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evaluating", description=__doc__)
    parser.add_argument("encoder", help="or, with --objective, a Python file")
    parser.add_argument("--objective", action="store_true")
    parser.add_argument("--games", nargs="+")
    parser.add_argument("--folder", type=Path, help="where to keep the results; by default an empty, temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        subject = {"objective": str(Path(options.encoder).absolute())} if options.objective else options.encoder
        used = evaluated(subject, options.folder or Path(scratch), cores=2, games=options.games)
    print(*re.findall(r"estimate: .*", used.output))
    print(f"{used.elapsed / 60:.1f} minutes on two cores, and {used.seconds / 60:.1f} of processor time")
    print(f"{used.peak_gb:.2f} GB, and {used.largest_gb:.2f} GB in one process")


if __name__ == "__main__":
    main()
