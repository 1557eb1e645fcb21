"""Figures whose bars are IQMs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from atari_pb.analysis.beside_paper import beside_paper
from atari_pb.analysis.figures.style import (
    COLOURS,
    PAGE_WIDTH,
    add_note,
    data_type_patches,
    legend,
    panels,
    short,
    styled,
)
from atari_pb.analysis.results import Results, interval_note
from atari_pb.analysis.tables.scores import variant_label
from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.outputs import MASKED_AND_RIVALS
from atari_pb.suites.atari.games import GAMES

_Y_LABEL = "IQM of normalised score"


def _tint(colour: str, strength: float) -> tuple[float, float, float]:
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue


def _mark(axes: Axes, x: float, text: str) -> None:
    place = axes.get_xaxis_transform()
    axes.text(x, 0.98, text, transform=place, rotation=90, ha="center", va="top", fontsize=5, color="#333333")


def _bar(axes: Axes, x: float, row: Any, colour: Any, width: float = 0.8) -> None:
    """`row` is one of the summary's, or None for what was not run."""
    if row is None or math.isnan(row.iqm):
        _mark(axes, x, "no score" if row is None else "missing")
        return
    partial = row.missing > 0
    axes.bar(x, row.iqm, width, color=colour, edgecolor="#333333", linewidth=0.3, hatch="/////" if partial else None)
    if row.iqm == 0:  # a bar of no height would look like no bar
        axes.plot([x - width / 2, x + width / 2], [0, 0], color=colour, linewidth=2, solid_capstyle="butt", zorder=3)
    if partial:
        _mark(axes, x, f"{row.runs} of {row.runs + row.missing} runs")
    if not math.isnan(row.iqm_low):
        axes.plot([x, x], [row.iqm_low, row.iqm_high], color="black", linewidth=0.8, marker="_", markersize=2.5)


def _finish_axes(axes: Axes, title: str, places: Any, labels: Sequence[str], rotation: float = 90) -> None:
    axes.set_title(title)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.grid(axis="y")
    align, mode = ("right", "anchor") if 0 < rotation < 90 else ("center", "default")
    axes.set_xticks(places, [short(label) for label in labels], rotation=rotation, ha=align, rotation_mode=mode)
    axes.tick_params(axis="x", length=0)
    axes.set_xlim(min(places) - 0.8, max(places) + 0.8)
    axes.use_sticky_edges = False
    axes.margins(y=0.06)
    if np.ptp(axes.get_ylim()) < 1e-12:  # all bars are 0, and rounding would set the scale
        axes.set_ylim(-0.05, 0.05)


def _grid(results: Results, bars: int, labels: Sequence[str]) -> tuple[Figure, list[tuple[Axes, str, str, str]]]:
    """A panel per scenario and distribution that was run, each with its scenario, distribution and title."""
    scenarios, distributions = results.present("scenario", SCENARIOS), results.present("distribution", DISTRIBUTIONS)
    pairs = [(scenario, distribution) for scenario in scenarios for distribution in distributions]
    rows = len(scenarios) if len(distributions) > 1 else 1
    columns = len(pairs) // rows
    width = max(PAGE_WIDTH if columns > 1 else 4.5, columns * (0.45 + 0.118 * bars))
    figure, grid = panels(rows, columns, 1.6 + 0.055 * max(len(short(label)) for label in labels), width)
    for axes in grid[:, 0]:
        axes.set_ylabel(_Y_LABEL)
    filled, shown = {cell[:2] for cell in results.cells()}, []
    for axes, (scenario, distribution) in zip(grid.flat, pairs, strict=True):
        if (scenario, distribution) in filled:
            shown.append((axes, scenario, distribution, f"{SCENARIOS[scenario].label}, {DISTRIBUTIONS[distribution]}"))
        else:
            axes.set_axis_off()
    return figure, shown


@styled()
def by_method(results: Results) -> Figure:
    """Figures 4 and 9."""
    names = results.method_names()
    types = [results.methods[name].data_type for name in names]
    labels = [results.methods[name].label for name in names]
    places = np.arange(len(names)) + 0.4 * np.cumsum([0, *(a != b for a, b in pairwise(types))])
    figure, grid = _grid(results, len(names) + 1, labels)
    for axes, scenario, distribution, title in grid:
        for place, name, data_type in zip(places, names, types, strict=True):
            _bar(axes, place, results.by_cell.get((scenario, distribution, "main", name)), COLOURS[data_type])
        _finish_axes(axes, title, places, labels)
    legend(figure, data_type_patches(types))
    return add_note(figure, f"{results.note} {interval_note(results)}")


def beside_the_papers(results: Results) -> Figure:
    return by_method(beside_paper(results))


def by_data_type(results: Results) -> Figure:
    """Figure 2. Of the baselines only Random counts: the others train their backbone."""
    groups: dict[str, list[str]] = {}
    for name in results.method_names():
        if (data_type := results.methods[name].data_type) != "none" or name == "random":
            groups.setdefault(data_type, []).append(name)
    groups = groups or {"none": results.method_names()}
    labels = ["Random" if groups[data_type] == ["random"] else DATA_TYPES[data_type] for data_type in groups]
    figure, grid = _grid(results, len(groups), [label[:10] for label in labels])
    for axes, scenario, distribution, title in grid:
        for place, (data_type, names) in enumerate(groups.items()):
            rows = [row for name in names if (row := results.by_cell.get((scenario, distribution, "main", name)))]
            iqms = [row.iqm for row in rows if not math.isnan(row.iqm)]
            mean = rows[0]._replace(iqm=np.mean(iqms) if iqms else math.nan, iqm_low=math.nan) if rows else None
            if mean is not None:
                mean = mean._replace(runs=sum(row.runs for row in rows), missing=sum(row.missing for row in rows))
            _bar(axes, place, mean, COLOURS[data_type])
            axes.plot([place] * len(iqms), iqms, "o", color="black", markerfacecolor="white", markersize=2.5, mew=0.5)
        _finish_axes(axes, title, range(len(groups)), labels, rotation=35)
    partial = interval_note(replace(results, reps=0))
    return add_note(figure, f"A bar is the mean of its methods' IQMs, which are the dots. {results.note} {partial}")


def by_variant(results: Results, variants: tuple[str, ...]) -> Figure:
    """Figures 6 to 8: each method's bars side by side, from light to dark."""
    names, shown = results.method_names(), results.present("variant", variants)
    labels = [results.methods[name].label for name in names]
    strengths, width = np.linspace(0.3, 1, len(shown)), 0.8 / len(shown)
    upright = len(names) <= 4 and max(map(len, labels)) <= 7
    figure, grid = _grid(results, len(names) * len(shown), [""] if upright else labels)
    for axes, scenario, distribution, title in grid:
        for place, name in enumerate(names):
            for number, variant in enumerate(shown):
                colour = _tint(COLOURS[results.methods[name].data_type], strengths[number])
                x = place + (number - (len(shown) - 1) / 2) * width
                _bar(axes, x, results.by_cell.get((scenario, distribution, variant, name)), colour, width)
        _finish_axes(axes, title, range(len(names)), labels, rotation=0 if upright else 90)
    shades = [
        Patch(color=_tint("#444444", strength), label=variant_label(results, variants, name))
        for strength, name in zip(strengths, shown, strict=True)
    ]
    legend(figure, shades)
    return add_note(figure, f"{results.note} {interval_note(results)}")


def by_object_size(results: Results) -> Figure:
    """Figure 10: the ID and Near-OOD games together, split by Table 18."""
    sizes = ("small", "medium", "large")
    scores = results.scores.assign(distribution=[str(GAMES[game].object_size) for game in results.scores["game"]])
    regrouped = replace(results, scores=scores, printed=None)
    names = regrouped.present("method", [name for pair in MASKED_AND_RIVALS.items() for name in pair])
    looks = {
        name: _tint(COLOURS[results.methods[name].data_type], 0.4 if name in MASKED_AND_RIVALS else 1.0)
        for name in names
    }
    scenarios, width = results.present("scenario", SCENARIOS), 0.8 / len(names)
    figure, grid = panels(1, len(scenarios), 2.1, PAGE_WIDTH if len(scenarios) > 1 else 4.5)
    counts = scores.groupby("distribution")["game"].nunique()
    labels = [f"{size.capitalize()} objects\ngames: {counts.get(size, 0)}" for size in sizes]
    for axes, scenario in zip(grid[0], scenarios, strict=True):
        for place, size in enumerate(sizes):
            for number, name in enumerate(names if size in counts else ()):
                x = place + (number - (len(names) - 1) / 2) * width
                _bar(axes, x, regrouped.by_cell.get((scenario, size, "main", name)), looks[name], width)
        _finish_axes(axes, SCENARIOS[scenario].label, range(len(sizes)), labels, rotation=0)
    grid[0, 0].set_ylabel(_Y_LABEL)
    legend(figure, [Patch(color=colour, label=results.methods[name].label) for name, colour in looks.items()])
    recomputed = "These IQMs are recomputed from its per-game means." if results.printed is not None else ""
    return add_note(figure, f"{results.note} {recomputed} {interval_note(regrouped)}")
