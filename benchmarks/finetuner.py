"""Behavioural cloning written as a `FineTuner`, beside the built-in one: three games and three seeds on open data.

Times are processor time on the untrained backbone, with start-up and evaluation. The two round differently, and so
their episodes differ. Brackets hold the IQM's 95% interval.
"""

import resource
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from atari_pb import evaluate
from atari_pb.config.loading import load_settings
from atari_pb.scheduling.planner import Planner
from atari_pb.study.jobs import Job
from benchmarks import ROOT
from benchmarks.inputs import SMALL_OPEN
from benchmarks.table import Row

_CLONING = """from torch import nn

from atari_pb.objectives import FineTuner


class Cloning(FineTuner):
    def __init__(self, parts):
        super().__init__(parts)
        self.head = nn.Sequential(parts.neck(), parts.head(parts.actions))

    def logits(self, features):
        return self.head(features)
"""


def _make(planner: Planner, job: Job) -> float:
    """The processor's seconds for the job's own process. A run's job trains its whole group."""
    if job.path.exists():
        return 0
    for parent in (parent for each in planner.group(job) for parent in each.parents()):
        _make(planner, parent)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(planner.command(job), shell=True, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(data: str | None = None) -> Iterator[Row]:
    """`data` is a folder that may already have the slices."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "cloning.py").write_text(_CLONING)
        config: dict[str, Any] = SMALL_OPEN | {
            "games": {"finetune": ["Breakout", "KungFuMaster", "MsPacman"]},
            "baselines": [],
            "method_settings": {"cloning": {"finetuner": str(file)}},
            "paths": {"results": f"{folder}/results", "data": data},
            "jobs": {"fork_server": False, "runs_per_job": 3},
        }
        planner = Planner(load_settings(ROOT, config | {"methods": ["cloning"]}), cluster=False)
        seconds = {"cloning": 0.0, "random": 0.0}
        for run in sorted(planner.study.runs, key=lambda run: run.task.game):  # the two take turns
            seconds[run.method.name] += _make(planner, run.job)
        rows = evaluate("cloning", **config).ranking.set_index("method")
    shown = [
        f"{seconds[name]:.0f} s, IQM {row.iqm:.3f} [{row.iqm_low:.3f}, {row.iqm_high:.3f}]"
        for name, row in rows.loc[["cloning", "random"]].iterrows()
    ]
    yield Row("BC as a `FineTuner`", shown[0], shown[1], seconds["random"] / seconds["cloning"])
