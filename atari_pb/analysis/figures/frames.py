"""Figures made of game frames."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from atari_pb.analysis.eigencam import eigencam
from atari_pb.analysis.figures.style import COLOURS, PAGE_WIDTH, add_note, panels, short
from atari_pb.analysis.notes import study_note
from atari_pb.analysis.results import Look
from atari_pb.analysis.screens import scene
from atari_pb.analysis.source import Source
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.active_settings import damaged
from atari_pb.study.methods import Method
from atari_pb.study.outputs import EIGENCAM_GAMES
from atari_pb.suites import TASKS

_MOST_COLUMNS = 8


def heat_maps(
    screens: Mapping[str, np.ndarray], maps: Sequence[tuple[Look, Mapping[str, np.ndarray]]], note: str
) -> Figure:
    """For each title its screen, and then each method's map over it."""
    bands = -(-len(maps) // (_MOST_COLUMNS - 1))
    columns = 1 + -(-len(maps) // bands)
    width = max(4.5, min(PAGE_WIDTH, 1.2 * columns))
    figure, grid = panels(len(screens) * bands, columns, 1.25 * min(1.2, width / columns) + 0.2, width)
    for axes in grid.flat:
        axes.set_axis_off()
    for number, (title, screen) in enumerate(screens.items()):
        block = grid[number * bands : (number + 1) * bands]
        extent = (0, screen.shape[1], screen.shape[0], 0)
        block[0, 0].imshow(screen, extent=extent)
        block[0, 0].set_title(title, fontsize=6.5)
        for axes, (look, by_title) in zip(block[:, 1:].flat, maps, strict=False):
            axes.imshow(screen.mean(2), cmap="gray", extent=extent)
            axes.imshow(
                by_title[title], cmap="inferno", vmin=0, vmax=1, alpha=0.6, interpolation="bilinear", extent=extent
            )
            axes.set_title(short(look.label, 14), fontsize=6.5, color=COLOURS[look.data_type], fontweight="bold")
    return add_note(figure, note)


def feature_maps(encoder: Path, method: Method, stacks: Sequence[np.ndarray]) -> np.ndarray:
    import torch

    from atari_pb.models.encoder_file import load_encoder

    with torch.no_grad():
        return load_encoder(encoder, method.network_code)(torch.from_numpy(np.stack(stacks)) / 255).numpy()


def eigencams(source: Source, games: tuple[str, ...], only_few: bool) -> Figure:
    """Figures 5, 11 and 12. Loading an encoder takes longest, so each is shown the games of all three at once."""
    study, kept = source.study, source.stored.eigencams
    scenes = {game: scene(game, study) for game in dict.fromkeys(chain(*EIGENCAM_GAMES.values()))}
    encoders = source.reports.eigencam_encoders(only_few)
    layouts = source.stored.layouts(job for _, job in encoders)
    for method, job in encoders:
        if job not in kept:
            features = feature_maps(job.path, method, [stack for stack, _ in scenes.values()])
            kept[job] = dict(zip(scenes, map(eigencam, features), strict=True))
    titles = {f"{game}\n({DISTRIBUTIONS[TASKS[game].distribution]})": game for game in games}
    maps = [
        (Look(method.label, method.data_type), {title: kept[job][game] for title, game in titles.items()})
        for method, job in encoders
    ]
    return heat_maps({title: scenes[game][1] for title, game in titles.items()}, maps, study_note(study, (), layouts))


def _picture(path: Path) -> np.ndarray | None:
    try:
        with Image.open(path) as checked:
            checked.verify()  # decoding alone skips the checksums
        with Image.open(path) as picture:
            return np.asarray(picture) / 255
    except (OSError, SyntaxError, ValueError):
        return None


def contact_sheet(source: Source) -> Figure:
    strips = source.reports.samples
    columns = 1 if len(strips) < 3 else 2 if len(strips) < 13 else 3
    figure, grid = panels(-(-len(strips) // columns), columns, PAGE_WIDTH / columns / 6 + 0.22)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (name, job) in zip(grid.flat, strips.items(), strict=False):
        if (picture := _picture(job.path)) is None:
            source.warnings.append(f"{damaged(job.path, 'it is not shown')} Delete it, and it will be made again.")
            axes.text(0.5, 0.5, "damaged", transform=axes.transAxes, ha="center", color="#666666")
        else:
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="none")
        axes.set_title(name, fontsize=7, pad=2)
    return add_note(figure, " ".join([*source.warnings, study_note(source.study)]))
