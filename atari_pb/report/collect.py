"""Reading a study's runs into `Results`."""

import math
from dataclasses import replace
from functools import cache
from pathlib import PurePath

import pandas as pd

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.config.methods import rival_among
from atari_pb.config.scale_version import own_settings
from atari_pb.report.drawing.latex import Typeset
from atari_pb.report.marks import marked
from atari_pb.report.notes import study_note
from atari_pb.report.results import CELL, DIAGNOSTICS, PlotStyle, Results
from atari_pb.report.stored import Stored
from atari_pb.scenarios import SCENARIOS
from atari_pb.statistics.aggregates import normalise
from atari_pb.statistics.estimates import NO_ENCODER_STD, EncoderStd
from atari_pb.study.arm import Arm, Run
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import BENCHMARK, Study
from atari_pb.user_code.references import Reference
from atari_pb.wording import short_count

_AUGMENTATION_STD = 0.07  # the per-game std between augmentation seeds; docs/quick.md has the measurements


def _normaliser(study: Study, task: Task, stored: Stored) -> tuple[float, float, str]:
    normaliser = study.normalisers[task]
    if normaliser.random is None:
        return *(normaliser.scores or (task.spec.random_score, task.spec.reference_score)), normaliser.source
    random, unit = stored.score(normaliser.random), task.spec.reference_score - task.spec.random_score
    references = [stored.score(job) for job in normaliser.references] or [random + unit]
    return random, sum(references) / len(references), normaliser.source


def _sizes(arm: Arm, runs: list[Run]) -> dict[str, str]:
    backbone = arm.settings.model.backbone
    weights = f", {short_count(BACKBONES[backbone].parameters)} weights" if backbone in BACKBONES else ""
    sizes = {"model": PurePath(backbone).name + weights}
    methods = {run.method.name: run.method for run in runs if run.variant == arm.name and run.method.objective}
    if counts := [arm.pretraining.rows(method) for method in methods.values()]:
        sizes["size"] = " to ".join(dict.fromkeys(map(short_count, (min(counts), max(counts)))))
    return sizes


def _encoder_std(run: Run, of_encoders: EncoderStd) -> EncoderStd:
    """Return the assumed std between encoders (0 if imported), with a term added if seeds share augmentations."""
    whole, each = of_encoders if run.method.follows_seed else NO_ENCODER_STD
    shares = SCENARIOS[run.scenario].shares_work(run.job.spec) and dict(run.job.spec)["augmentation"].shift
    return whole, math.hypot(each, _AUGMENTATION_STD if shares and not run.job.is_blind else 0)


def plain_styles(study: Study, runs: list[Run]) -> dict[str, PlotStyle]:
    """Return each method's style, before `marked` adds footnote marks."""
    of_encoders, in_main = study.settings.report.encoder_luck, {each.name: each for each in study.main.methods}
    firsts = {(run.method.name, run.scenario): run for run in reversed(runs)}.values()
    methods = {run.method.name: run.method for run in runs}.values()
    styles = {}
    for method in methods:
        label = Typeset(method.label, method.latex_label) if method.latex_label else method.label
        std = max(_encoder_std(run, of_encoders) for run in firsts if run.method.name == method.name)
        own = own_settings(study.settings, in_main[method.name]) if method.name in in_main else {}
        # Keep only the file name of a path, since the folder may be private.
        swept = {key: PurePath(value).name if isinstance(value, str) else value for key, value in method.swept.items()}
        yours = study.name == BENCHMARK and method.entry not in BUILT_IN and not method.is_rival
        styles[method.name] = PlotStyle(
            label, method.data_type, std, method.family, swept, own, yours=yours, frozen=method.frozen
        )
        if method.finetuner and (rival := rival_among(study.settings, method, methods)):
            styles[method.name] = replace(styles[method.name], rival=rival.name)
    return styles


def _seen(study: Study, run: Run) -> bool | None:
    """Whether the run's game was used in pre-training, either in this study or for the backbone's initial weights."""
    if (backbone := run.method.model.backbone) in BACKBONES or run.method.foreign:
        return run.seen_in_pretraining
    return run.task.game in study.main.games_seen(Reference(backbone, {}).weights) or run.seen_in_pretraining


def collect(study: Study, runs: list[Run], stored: Stored | None = None) -> Results:
    """Read the runs into `Results`. Pass `stored` to avoid reading the same files again in later calls."""
    stored, tasks = stored or Stored(), dict.fromkeys(run.task for run in runs)
    normalisers = {(task.distribution, task.game): _normaliser(study, task, stored) for task in tasks}
    origins = {task: study.data.origin(task) for task in tasks}
    rows, layouts = list[dict[str, object]](), dict[str, str]()
    styles, loss = plain_styles(study, runs), cache(stored.pretraining_loss)
    for run, record in zip(runs, stored.runs(runs), strict=True):
        if record and run.variant == "main" and styles[run.method.name].parameters is None:
            styles[run.method.name] = replace(styles[run.method.name], parameters=record.parameters)
        score = record.score if record else math.nan
        random, reference, source = normalisers[run.task.distribution, run.task.game]
        layouts |= record.layouts if record else {}
        rows.append(
            dict(zip(CELL, run.cell, strict=True))
            | {
                "game": run.task.game,
                "seed": run.seed,
                "score": score,
                "normalized": normalise(score, random, reference),
                "pretrain_seed": run.pretrain_seed,
                "episodes": record.episodes if record else None,
                "cut_off": record.cut_off if record else None,
                **dict.fromkeys(DIAGNOSTICS, math.nan),
                **(record.diagnostics if record else {}),
                "pretraining_loss": loss(run.encoder),
                "seen_in_pretraining": _seen(study, run),
                "scale": study.settings.scale,
                "data": origins[run.task],
                "normalized_by": source,
                "file": "/".join(run.job.path.parts[len(study.site.results.parts) :]),
            }
        )
    scores = pd.DataFrame(rows)
    return Results(
        scores=scores,
        methods=marked(styles, scores) if study.name == BENCHMARK and rows else styles,
        note=study_note(study, list(tasks), layouts, runs),
        normalisers=normalisers,
        variants={name: _sizes(arm, runs) for name, arm in study.arms.items()},
        reps=study.settings.report.bootstrap_reps,
    )
