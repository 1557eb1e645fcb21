"""A few frames of each game's data."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from atari_pb.config.active_settings import damaged
from atari_pb.report.drawing.style import PAGE_WIDTH, add_note, panels
from atari_pb.report.report_data import ReportData


def _read_image(path: Path) -> np.ndarray | None:
    try:
        with Image.open(path) as checked:
            checked.verify()  # decoding alone skips the checksums
        with Image.open(path) as image:
            return np.asarray(image) / 255
    except (OSError, SyntaxError, ValueError):
        return None


def draw(data: ReportData) -> Figure:
    strips = data.study.samples
    columns = 1 if len(strips) < 3 else 2 if len(strips) < 13 else 3
    figure, grid = panels(-(-len(strips) // columns), columns, PAGE_WIDTH / columns / 6 + 0.22)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (name, job) in zip(grid.flat, strips.items(), strict=False):
        if (image := _read_image(job.path)) is None:
            data.warnings.append(f"{damaged(job.path, 'it is not shown')} Delete it, and it will be made again.")
            axes.text(0.5, 0.5, "damaged", transform=axes.transAxes, ha="center", color="#666666")
        else:
            axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="none")
        axes.set_title(name, fontsize=7, pad=2)
    return add_note(figure, " ".join([*data.warnings, data.note()]))
