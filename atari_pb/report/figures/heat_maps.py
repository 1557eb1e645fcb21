"""Heat maps over a game's screen: Eigen-CAM (Figures 5, 11 and 12), and spatial attention."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from atari_pb.report.contents import eigencam_encoders
from atari_pb.report.drawing.eigencam import eigencam
from atari_pb.report.drawing.screens import scene
from atari_pb.report.drawing.style import COLOURS, COLUMN_WIDTH, PAGE_WIDTH, add_note, panels, short
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import PlotStyle
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.atc.comparisons import ONLINE
from atari_pb.study.jobs import trained_encoder_path
from atari_pb.suites import TASKS

_MOST_COLUMNS, _TITLE_WIDTH = 8, 15
_GAMES = {5: ("SpaceInvaders", "Assault", "Surround"), 11: ("SpaceInvaders", "Boxing"), 12: ("Assault", "Pong")}


def heat_maps(
    screens: Mapping[str, np.ndarray], maps: Sequence[tuple[PlotStyle, Mapping[str, np.ndarray]]], note: str
) -> Figure:
    """Draw each screen, followed by each method's heat map over that screen."""
    bands = -(-len(maps) // (_MOST_COLUMNS - 1))
    columns = 1 + -(-len(maps) // bands)
    width = max(COLUMN_WIDTH, min(PAGE_WIDTH, 1.2 * columns))
    figure, grid = panels(len(screens) * bands, columns, 1.25 * min(1.2, width / columns) + 0.2, width)
    for axes in grid.flat:
        axes.set_axis_off()
    for number, (title, screen) in enumerate(screens.items()):
        block = grid[number * bands : (number + 1) * bands]
        extent = (0, screen.shape[1], screen.shape[0], 0)
        block[0, 0].imshow(screen, extent=extent)
        block[0, 0].set_title(title, fontsize=6.5)
        for axes, (style, by_title) in zip(block[:, 1:].flat, maps, strict=False):
            axes.imshow(screen.mean(2), cmap="gray", extent=extent)
            axes.imshow(
                by_title[title], cmap="inferno", vmin=0, vmax=1, alpha=0.6, interpolation="bilinear", extent=extent
            )
            axes.set_title(short(style.label, 14), fontsize=6.5, color=COLOURS[style.data_type], fontweight="bold")
    return add_note(figure, note)


def feature_maps(encoder: Path, code: Path | None, stacks: Sequence[np.ndarray]) -> np.ndarray:
    import torch

    from atari_pb.models.encoder_file import load_encoder

    with torch.no_grad():
        return load_encoder(encoder, code)(torch.from_numpy(np.stack(stacks)) / 255).numpy()


def eigencams(data: ReportData, number: int) -> Figure:
    """Draw an Eigen-CAM figure. Loading encoders is slow, so the maps for all three figures are cached at once."""
    study, kept = data.study, data.stored.eigencams
    scenes = {game: scene(game, study) for game in dict.fromkeys(chain(*_GAMES.values()))}
    encoders = eigencam_encoders(study, number)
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


def attention(features: np.ndarray) -> np.ndarray:
    """Return the spatial softmax of the mean absolute activation, rescaled to [0, 1]."""
    strength = np.abs(features).mean(0).astype(float)
    weights = np.exp(strength - strength.max())
    return (weights - weights.min()) / np.ptp(weights) if np.ptp(weights) else np.zeros_like(weights)


def _title(game: str, scene: int | None) -> str:
    """Return a panel's title, wrapped because a level's name can be wider than the panel."""
    words = re.sub("_|(?<=[a-z])(?=[A-Z])", " ", game) if len(game) > _TITLE_WIDTH else game
    return textwrap.fill(words, _TITLE_WIDTH) + (f"\nscene {scene}" if scene else "")


def attention_maps(data: ReportData, scenes: int) -> Figure:
    """The ATC studies' maps of spatial attention."""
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
