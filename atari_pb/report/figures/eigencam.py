"""Figures 5, 11 and 12: Eigen-CAM of each frozen encoder."""

from __future__ import annotations

from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from atari_pb.config.methods import Method
from atari_pb.report.output import SEEN, FigureOutput
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study
from atari_pb.suites import TASKS
from atari_pb.suites.atari.games import GAMES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from atari_pb.report.report_data import ReportData

_GAMES = {5: ("SpaceInvaders", "Assault", "Surround"), 11: ("SpaceInvaders", "Boxing"), 12: ("Assault", "Pong")}
_REPRESENTATIVES = ("random", "curl", "atc", "bc", "cql_d")


def _encoders(study: Study, number: int) -> list[tuple[Method, Job]]:
    """List a figure's encoders: for Figure 5, one per data type plus the user's; for the other figures, all."""
    encoders = study.frozen_encoders()
    few = [(method, job) for method, job in encoders if method.name in _REPRESENTATIVES or method.is_own]
    return (few or encoders) if number == 5 else encoders


def draw(data: ReportData, number: int) -> Figure:
    """Draw an Eigen-CAM figure. Loading encoders is slow, so the maps for all three figures are cached at once."""
    from atari_pb.report.drawing.eigencam import eigencam
    from atari_pb.report.drawing.frames import feature_maps, heat_maps
    from atari_pb.report.drawing.screens import scene
    from atari_pb.report.results import PlotStyle

    study, kept = data.study, data.stored.eigencams
    scenes = {game: scene(game, study) for game in dict.fromkeys(chain(*_GAMES.values()))}
    encoders = _encoders(study, number)
    layouts = data.stored.layouts(job for _, job in encoders)
    for _, job in encoders:
        if job not in kept:
            features = feature_maps(job.path, job.extras.code, [stack for stack, _ in scenes.values()])
            kept[job] = dict(zip(scenes, map(eigencam, features), strict=True))
    titles = {f"{game}\n({DISTRIBUTIONS[TASKS[game].distribution]})": game for game in _GAMES[number]}
    maps = [
        (PlotStyle(method.label, method.data_type), {title: kept[job][game] for title, game in titles.items()})
        for method, job in encoders
    ]
    return heat_maps({title: scenes[game][1] for title, game in titles.items()}, maps, data.note(layouts))


def _figure(number: int, shown: str) -> FigureOutput:
    return FigureOutput(
        f"fig{number}",
        SEEN,
        partial(draw, number=number),
        f"Figure {number}. Eigen-CAM of each frozen backbone's last feature map, on a frame from the emulator. {shown}",
        jobs=lambda study: [job for _, job in _encoders(study, number)],
        when=lambda study: study.tasks[0].game in GAMES and study.frozen_encoders(),
    )


OUTPUTS = [
    _figure(5, "One method of each data type."),
    _figure(11, "Two ID games."),
    _figure(12, "Two Near-OOD games."),
]
