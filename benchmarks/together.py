"""Runs of one frozen encoder at the scale `small`, from their jobs' start to their scores, beside release 0.2."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from atari_pb.config.loading import load_settings
from atari_pb.scenarios.run_file import read_run
from atari_pb.study.study import Study
from benchmarks.measuring import cores, seconds
from benchmarks.release import ROOT, released
from benchmarks.table import Row

_SMALL = {"scale": "small", "methods": ["random"], "games": {"finetune": ["Breakout"]}}
_CASES: dict[str, tuple[dict[str, Any], float]] = {
    "three seeds of offline BC and their play": ({"scenarios": ["offline_bc"], "seeds": [0, 1, 2]}, 1.5),
    "six runs of Rainbow and their play": (
        {"scenarios": ["online_rl"], "seeds": [0, 1, 2, 3, 4, 5], "online_rl": {"steps": 6000, "epsilon_steps": 2700}},
        2,
    ),
}


def _make(code: Path, config: dict[str, Any], targets: list[Path]) -> None:
    file = Path(config["paths"]["results"]).with_name("config.json")
    file.write_text(json.dumps(config))
    command = ["snakemake", *map(str, targets), "--cores", "1", "--configfile", str(file)]
    subprocess.run(command, cwd=code, env=os.environ | {"PYTHONPATH": str(code)}, check=True, capture_output=True)


def _beside(release: Path, folder: Path, name: str) -> Row:
    changes, target = _CASES[name]
    config: dict[str, Any] = _SMALL | changes | {"paths": {"results": str(folder / "results")}}
    runs = [run.job for run in Study(load_settings(ROOT, config)).runs]
    paths = [job.path for job in runs]
    _make(release, config, [parent.path for parent in runs[0].parents()])

    def timed(code: Path, settings: dict[str, Any]) -> tuple[float, str]:
        shutil.rmtree(folder / "results" / "runs", ignore_errors=True)
        taken = seconds(lambda: _make(code, settings, paths))
        scores = [read_run(path)["score"] for path in paths]
        return taken, f"{taken:.0f} s, scoring {np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"

    ours, theirs = timed(ROOT, config | {"jobs": {"runs_per_job": len(runs)}}), timed(release, config)
    return Row(name, ours[1], theirs[1], theirs[0] / ours[0], target)


def measure() -> Iterator[Row]:
    with released("0.2") as release, tempfile.TemporaryDirectory() as folder, cores(1):
        for name in _CASES:
            yield _beside(release, Path(folder), name)
