"""Figures 6 to 8, and one for each user-defined variant. A method's variants are adjacent bars, light to dark."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from atari_pb.report.drawing.bars import bar, bar_panels, finish_axes, tint
from atari_pb.report.drawing.style import COLOURS, add_note, legend
from atari_pb.report.results import Results
from atari_pb.report.tables.per_game import variant_label


def draw(results: Results, variants: tuple[str, ...]) -> Figure:
    names, shown = results.method_names(), results.present("variant", variants)
    labels = [results.methods[name].label for name in names]
    strengths, width = np.linspace(0.3, 1, len(shown)), 0.8 / len(shown)
    upright = len(names) <= 4 and max(map(len, labels)) <= 7
    figure, grid = bar_panels(results, len(names) * len(shown), [""] if upright else labels)
    for axes, scenario, distribution, title in grid:
        for place, name in enumerate(names):
            for number, variant in enumerate(shown):
                colour = tint(COLOURS[results.methods[name].data_type], strengths[number])
                x = place + (number - (len(shown) - 1) / 2) * width
                bar(axes, x, results.by_cell.get((scenario, distribution, variant, name)), colour, width)
        finish_axes(axes, title, range(len(names)), labels, rotation=0 if upright else 90)
    shades = [
        Patch(color=tint("#444444", strength), label=variant_label(results, variants, name))
        for strength, name in zip(strengths, shown, strict=True)
    ]
    legend(figure, shades)
    return add_note(figure, results.footnote())
