"""Figures 4 and 9: a bar for each method."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atari_pb.report.output import ABLATIONS, MAIN, FigureOutput, Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from atari_pb.report.results import Results


def draw(results: Results) -> Figure:
    from atari_pb.report.drawing.bars import by_method

    return by_method(results)


OUTPUTS = [
    FigureOutput(
        "fig4",
        MAIN,
        draw,
        "Figure 4. Every method after fine-tuning, by scenario and distribution.",
        Selection(),
        published=True,
    ),
    FigureOutput(
        "fig9",
        ABLATIONS,
        draw,
        "Figure 9. Fine-tuning in another mode of a pre-training game.",
        Selection(distributions=("mode_change",)),
    ),
]
