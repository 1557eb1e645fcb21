"""Reading a study's runs into `Results`."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from atari_pb.analysis.notes import study_note
from atari_pb.analysis.results import Look, Results
from atari_pb.analysis.statistics import normalise
from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.scenarios.run_file import read_run
from atari_pb.study.arm import Arm, Run
from atari_pb.study.data_jobs import Task
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import GAMES


def short_count(count: float) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.3g}{letter}"
    return f"{count:g}"


@cache
def _read(path: Path) -> dict[str, Any]:
    run = read_run(path)
    # Thousands of runs are held at once, so what is bulky is boiled down.
    episodes = run.pop("episodes")
    run.pop("first_episode_actions")
    return run | {"episodes": len(episodes), "cut_off": sum(episode["cut_off"] for episode in episodes)}


def stored(job: Job) -> dict[str, Any] | None:
    """A run's or a reference's file, if it is finished."""
    return _read(job.path) if job.path.exists() else None


def _score(job: Job) -> float:
    run = stored(job)
    return math.nan if run is None else run["score"]


def normaliser_of(study: Study, task: Task) -> tuple[float, float, str]:
    normaliser = study.normalisers[task]
    if normaliser.random is None:
        return GAMES[task.game].random_score, GAMES[task.game].reference_score, normaliser.source
    references = [_score(job) for job in normaliser.references]
    return _score(normaliser.random), sum(references) / len(references), normaliser.source


def _sizes(arm: Arm) -> dict[str, str]:
    backbone = arm.settings.model.backbone
    sizes = {"model": f"{backbone}, {short_count(BACKBONES[backbone].parameters)} weights"}
    if any(method.objective for method in arm.methods):
        sizes["size"] = short_count(sum(job.spec.model_dump()["rows"] for job in arm.pretrain_slices()))
    return sizes


def collect(study: Study, runs: list[Run]) -> Results:
    tasks = dict.fromkeys(run.task for run in runs)
    normalisers = {(task.distribution, task.game): normaliser_of(study, task) for task in tasks}
    rows, layouts = [], dict[str, str]()
    for run in runs:
        record = stored(run.job) or {}
        score = record.get("score", math.nan)
        random, reference, source = normalisers[run.task.distribution, run.task.game]
        layouts |= record.get("encoder", {}).get("layouts", {})
        layouts |= {piece["game"]: piece["layout"] for piece in record.get("slices", []) if "layout" in piece}
        seen = run.task.game in study.arms[run.variant].pretrain_games if run.method.objective else None
        rows.append(
            dict(zip(("scenario", "distribution", "variant", "method"), run.cell, strict=True))
            | {
                "game": run.task.game,
                "seed": run.seed,
                "score": score,
                "normalized": normalise(score, random, reference),
                "pretrain_seed": run.pretrain_seed,
                "episodes": record.get("episodes"),
                "cut_off": record.get("cut_off"),
                "seen_in_pretraining": seen,
                "scale": study.settings.scale,
                "data": study.data.origin(run.task),
                "normalized_by": source,
                "file": run.job.path.relative_to(study.site.results).as_posix(),
            }
        )
    return Results(
        scores=pd.DataFrame(rows),
        methods={run.method.name: Look(run.method.label, run.method.data_type) for run in runs},
        note=study_note(study, list(tasks), layouts),
        normalisers=normalisers,
        variants={name: _sizes(arm) for name, arm in study.arms.items()},
        reps=study.settings.report.bootstrap_reps,
    )
