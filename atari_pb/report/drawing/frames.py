"""Heat maps over a game's screen."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from atari_pb.report.drawing.style import COLOURS, COLUMN_WIDTH, PAGE_WIDTH, add_note, panels, short
from atari_pb.report.results import PlotStyle

_MOST_COLUMNS = 8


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
