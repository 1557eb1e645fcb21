"""The ATC studies' maps of spatial attention."""

from __future__ import annotations

import re
import textwrap
from functools import partial
from typing import TYPE_CHECKING

from atari_pb.report.output import ATC, FigureOutput
from atari_pb.study.atc.comparisons import ONLINE
from atari_pb.study.jobs import Job, trained_encoder_path
from atari_pb.study.study import Study

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from atari_pb.report.report_data import ReportData
    from atari_pb.report.results import PlotStyle

_TITLE_WIDTH = 15


def attention(features: np.ndarray) -> np.ndarray:
    """Return the spatial softmax of the mean absolute activation, rescaled to [0, 1]."""
    import numpy as np

    strength = np.abs(features).mean(0).astype(float)
    weights = np.exp(strength - strength.max())
    return (weights - weights.min()) / np.ptp(weights) if np.ptp(weights) else np.zeros_like(weights)


def _title(game: str, scene: int | None) -> str:
    """Return a panel's title, wrapped because a level's name can be wider than the panel."""
    words = re.sub("_|(?<=[a-z])(?=[A-Z])", " ", game) if len(game) > _TITLE_WIDTH else game
    return textwrap.fill(words, _TITLE_WIDTH) + (f"\nscene {scene}" if scene else "")


def draw(data: ReportData, scenes: int) -> Figure:
    from atari_pb.report.drawing.frames import feature_maps, heat_maps
    from atari_pb.report.drawing.screens import scene
    from atari_pb.report.results import PlotStyle

    study, runs = data.study, list(data.study.shown["attention"].values())
    layouts = data.stored.layouts(run.encoder for run in runs if run.variant != ONLINE)
    seen = {
        game: {_title(game, number + 1 if scenes > 1 else None): scene(game, study, number) for number in range(scenes)}
        for game in dict.fromkeys(run.task.game for run in runs)
    }
    maps: dict[PlotStyle, dict[str, np.ndarray]] = {}
    for run in runs:
        online, own = run.variant == ONLINE, seen[run.task.game]
        path = trained_encoder_path(run.job.path) if online else run.encoder.path
        features = feature_maps(path, run.encoder.extras.code, [stack for stack, _ in own.values()])
        style = PlotStyle(run.method.label, "other" if online else run.method.data_type)
        maps.setdefault(style, {}).update(zip(own, map(attention, features), strict=True))
    lead = "Spatial attention of the last feature map: the arms' encoders after PPO, then the frozen ones."
    screens = {title: screen for own in seen.values() for title, (_, screen) in own.items()}
    return heat_maps(screens, [*maps.items()], f"{lead} {data.note(layouts)}")


def _jobs(study: Study) -> list[Job]:
    """Return the jobs that the figure needs: the RL run if an encoder is trained online, or else the encoder's job."""
    return [run.job if run.variant == ONLINE else run.encoder for run in study.shown.get("attention", {}).values()]


_CAPTION = "Where each encoder's last feature map is strongest."
OUTPUTS = [
    FigureOutput("attention", ATC, partial(draw, scenes=scenes), _CAPTION, jobs=_jobs, when=_jobs, study=study)
    for study, scenes in (("atc", 1), ("atc_first_person", 2))
]
