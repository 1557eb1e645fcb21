"""Building the whole paper's DAG under the SLURM profile, with three seeds and with thirty."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from subprocess import PIPE, STDOUT
from typing import NamedTuple

from benchmarks import ROOT
from benchmarks.measuring import in_new_process
from benchmarks.table import Row


class DryRun(NamedTuple):
    jobs: int
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.megabytes:,.0f} MB, {self.jobs:,} jobs"


def dry_run(seeds: int) -> DryRun:
    """The processor time until Snakemake has counted the jobs."""
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--snakefile", str(ROOT / "Snakefile")]
    command += ["--profile", str(ROOT / "profiles" / "slurm")]
    command += ["--config", "cluster={ask_for_limits: false}", f"seeds={list(range(seeds))}"]
    environment, printed, total = os.environ | {"PYTHONPATH": str(ROOT)}, "", None
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=PIPE, stderr=STDOUT, text=True) as process,
    ):
        for line in process.stdout or ():
            printed += line
            if total := re.match(r"total +(\d+)", line):
                break
        os.kill(process.pid, signal.SIGKILL)
        usage = os.wait4(process.pid, 0)[2]
    if not total:
        raise RuntimeError(f"The dry run failed:\n{printed}")
    return DryRun(int(total[1]), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def measure() -> Iterator[Row]:
    # From a small process, since a child's peak memory starts at its parent's.
    for seeds in (3, 30):
        yield Row(f"`paper` DAG, {seeds} seeds", str(in_new_process(dry_run, seeds)))
