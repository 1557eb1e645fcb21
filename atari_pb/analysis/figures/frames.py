"""Figures made of game frames."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from atari_pb.analysis.figures.style import COLOURS, PAGE_WIDTH, add_note, panels, short
from atari_pb.analysis.results import Look
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.suites.atari.games import GAMES

_MOST_COLUMNS = 8


def heat_maps(
    screens: Mapping[str, np.ndarray], maps: list[tuple[Look, Mapping[str, np.ndarray]]], note: str
) -> Figure:
    """For each game its screen, and then each method's map over it."""
    bands = -(-len(maps) // (_MOST_COLUMNS - 1))
    columns = 1 + -(-len(maps) // bands)
    width = max(4.5, min(PAGE_WIDTH, 1.2 * columns))
    figure, grid = panels(len(screens) * bands, columns, 1.25 * min(1.2, width / columns) + 0.2, width)
    for axes in grid.flat:
        axes.set_axis_off()
    for number, (game, screen) in enumerate(screens.items()):
        block = grid[number * bands : (number + 1) * bands]
        extent = (0, screen.shape[1], screen.shape[0], 0)
        block[0, 0].imshow(screen, extent=extent)
        block[0, 0].set_title(f"{game}\n({DISTRIBUTIONS[GAMES[game].distribution]})", fontsize=6.5)
        for axes, (look, by_game) in zip(block[:, 1:].flat, maps, strict=False):
            axes.imshow(screen.mean(2), cmap="gray", extent=extent)
            axes.imshow(
                by_game[game], cmap="inferno", vmin=0, vmax=1, alpha=0.6, interpolation="bilinear", extent=extent
            )
            axes.set_title(short(look.label, 14), fontsize=6.5, color=COLOURS[look.data_type], fontweight="bold")
    return add_note(figure, note)


def contact_sheet(strips: Mapping[str, Path], note: str) -> Figure:
    columns = 1 if len(strips) < 3 else 2 if len(strips) < 13 else 3
    figure, grid = panels(-(-len(strips) // columns), columns, PAGE_WIDTH / columns / 6 + 0.22)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (name, path) in zip(grid.flat, strips.items(), strict=False):
        axes.imshow(imread(path), cmap="gray", vmin=0, vmax=1, interpolation="none")
        axes.set_title(name, fontsize=7, pad=2)
    return add_note(figure, note)
