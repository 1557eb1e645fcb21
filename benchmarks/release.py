"""An earlier release as a baseline. It needs a clone with its history."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import ROOT

_COMMITS = {"0.3": "d1dd3c1"}


@contextmanager
def released(version: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", _COMMITS[version]], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", "atari_pb"], cwd=folder, check=True)
        yield Path(folder)
