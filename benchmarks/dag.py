"""A dry run of the whole paper, beside that of release 0.1, and with ten times the seeds."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import in_new_process
from benchmarks.release import ROOT, released
from benchmarks.table import Row


class DryRun(NamedTuple):
    jobs: int
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s and {self.megabytes:,.0f} MB for {self.jobs:,} jobs"


def dry_run(root: Path, seeds: int) -> DryRun:
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--snakefile", str(root / "Snakefile")]
    command += ["--config", "scale=paper", f"seeds={list(range(seeds))}"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        started, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(root)}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        taken = time.perf_counter() - started
        output.seek(0)
        total = re.search(r"^total +(\d+)", start := output.read(20_000), re.MULTILINE)
    if status or not total:
        raise RuntimeError(f"The dry run failed:\n{start}")
    return DryRun(int(total[1]), taken, usage.ru_maxrss * 1024 / 1e6)


def measure() -> Iterator[Row]:
    # From a small process, since a child's peak memory starts at its parent's.
    with released("0.1") as release:
        before = in_new_process(dry_run, release, 3)
    usual, tenfold = (in_new_process(dry_run, ROOT, seeds) for seeds in (3, 30))
    yield Row("the paper's DAG", str(usual), str(before), before.seconds / usual.seconds, 2)
    allowed = 10 * usual.seconds
    yield Row(
        "the same, ten times the seeds", str(tenfold), f"{allowed:.0f} s: ten times that", allowed / tenfold.seconds, 1
    )
