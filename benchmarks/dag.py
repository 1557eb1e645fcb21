"""Building the whole paper's DAG under the SLURM profile, beside that of release 0.3, and with ten times the seeds."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import NamedTuple

from benchmarks import ROOT
from benchmarks.measuring import in_new_process
from benchmarks.release import released
from benchmarks.table import Row


class DryRun(NamedTuple):
    jobs: int
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.megabytes:,.0f} MB, {self.jobs:,} jobs"


def dry_run(root: Path, seeds: int) -> DryRun:
    """The processor time until Snakemake has counted the jobs. Release 0.3 needs many minutes more to list them."""
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--snakefile", str(root / "Snakefile")]
    command += ["--profile", str(root / "profiles" / "slurm")]
    command += ["--config", "cluster={ask_for_limits: false}", f"seeds={list(range(seeds))}"]
    environment, printed, total = os.environ | {"PYTHONPATH": str(root)}, "", None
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
    with released("0.3") as release:
        before = in_new_process(dry_run, release, 3)
    usual, tenfold = (in_new_process(dry_run, ROOT, seeds) for seeds in (3, 30))
    yield Row("`paper` DAG, 3 seeds", str(usual), f"release 0.3: {before}", before.seconds / usual.seconds)
    yield Row("`paper` DAG, 30 seeds", str(tenfold))
