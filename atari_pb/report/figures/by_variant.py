"""Figures 6 to 8, and one for each user-defined variant. A method's variants are adjacent bars, light to dark."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from atari_pb.report.output import ABLATIONS, FigureOutput, Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from atari_pb.report.results import Results

OPTIMALITY, DATA_SIZE, MODEL_SIZE = ("suboptimal", "main", "expert"), ("1m", "main", "100m"), ("resnet18", "main")
_OPTIMALITY_LABELS = dict(zip(OPTIMALITY, ("Suboptimal", "Mixed", "Expert"), strict=True))


def variant_label(results: Results, variants: tuple[str, ...], name: str) -> str:
    """Return a variant's legend label. Data and model sizes are the actual ones at this scale."""
    if variants == OPTIMALITY:
        return _OPTIMALITY_LABELS[name]
    if variants == DATA_SIZE:
        return f"{results.variants[name].get('size', name)} transitions"
    return results.variants[name]["model"] if "resnet18" in variants else name


def draw(results: Results, variants: tuple[str, ...]) -> Figure:
    import numpy as np
    from matplotlib.patches import Patch

    from atari_pb.report.drawing.bars import bar, bar_panels, finish_axes, tint
    from atari_pb.report.drawing.style import COLOURS, add_note, legend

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


def _figure(name: str, variants: tuple[str, ...], caption: str, published: bool = True) -> FigureOutput:
    runs = Selection(variants=variants)
    return FigureOutput(name, ABLATIONS, partial(draw, variants=variants), caption, runs, published=published)


def own_variants(variants: Iterable[str]) -> list[FigureOutput]:
    return [
        _figure(f"variant_{name}", ("main", name), f"The variant {name} beside the main study.", published=False)
        for name in variants
        if name not in (*OPTIMALITY, *DATA_SIZE, *MODEL_SIZE)
    ]


OUTPUTS = [
    _figure("fig6", OPTIMALITY, "Figure 6. Pre-training on data from weaker and stronger demonstrators."),
    _figure("fig7", DATA_SIZE, "Figure 7. Pre-training on less and on more data."),
    _figure("fig8", MODEL_SIZE, "Figure 8. A smaller backbone beside the main one."),
]
