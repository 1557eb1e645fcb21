"""The ATC studies' learning curves. Each study says which runs a figure shows, in `study.shown`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from atari_pb.report.output import ATC, FigureOutput
from atari_pb.study.atc.comparisons import ONLINE
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from atari_pb.report.report_data import ReportData


def draw(data: ReportData, figure: str) -> Figure:
    from atari_pb.report.drawing.game_curves import game_curves

    shown, runs = data.study.shown[figure], list(data.study.shown[figure].values())
    by_game: dict[str, dict[str, list[np.ndarray]]] = {}
    layouts: dict[str, str] = {}
    for (label, _), run, record in zip(shown, runs, data.stored.runs(runs), strict=True):
        assert record is not None, f"{run.job.path} is an input of this figure"
        by_game.setdefault(run.task.game, {}).setdefault(label, []).append(record.curve)
        layouts |= record.layouts
    offline = [run for run in runs if run.variant != ONLINE]
    beside = "".join({f", but for {run.method.label}'s" for run in runs if run.variant == ONLINE})
    frozen = f"The encoders are frozen{beside}. " if offline and all(run.method.frozen for run in offline) else ""
    evaluated = getattr(dict(runs[0].job.spec)["training"], "evaluation_episodes", 0)
    note = frozen + data.note(layouts)
    return game_curves(by_game, note, "Score of the mean action" if evaluated else "Training score")


def _figure(study: str, name: str, caption: str) -> FigureOutput:
    def jobs(planned: Study) -> list[Job]:
        return [run.job for run in planned.shown.get(name, {}).values()]

    return FigureOutput(name, ATC, partial(draw, figure=name), caption, jobs=jobs, when=jobs, study=study)


OUTPUTS = [
    _figure("atc", "arms", "PPO with an encoder that is learnt online, by each method."),
    _figure("atc", "objectives", "PPO on each objective's frozen encoder."),
    _figure("atc", "fig13", "Pre-training on one game, on all, and on the others."),
    _figure("atc", "shift", "Pre-training with each probability of a random shift."),
    _figure("atc_control", "arms", "SAC with an encoder that its critics or ATC train, or that is not trained."),
    _figure("atc_control", "objectives", "SAC on each objective's frozen encoder."),
    _figure("atc_control", "multi_task", "SAC on one frozen encoder from several tasks."),
    _figure("atc_control", "shift", "SAC on a frozen encoder, with each kind of shift."),
    _figure("atc_first_person", "arms", "PPO with an encoder that is learnt online, by each method."),
    _figure("atc_first_person", "objectives", "PPO on each objective's frozen encoder."),
    _figure("atc_first_person", "shift", "Pre-training with each probability of a random shift."),
]
