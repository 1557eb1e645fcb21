"""Bars of IQMs, with their intervals."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from atari_pb.report.drawing.style import (
    COLOURS,
    COLUMN_WIDTH,
    PAGE_WIDTH,
    add_note,
    data_type_patches,
    legend,
    panels,
    spelt,
    styled,
    titled,
    typeset,
)
from atari_pb.report.findings import TITLES
from atari_pb.report.other_scores import RAW_CAPTION, raw_scores
from atari_pb.report.results import ALL_GAMES, Results
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS

Y_LABEL = "IQM of normalised score"
_LEAST_TOP = 0.25
_CONTROL_LINES = {"random": "--", "blind": ":", "random_centred": "-.", "random_motion": "-"}


def tint(colour: str, strength: float) -> tuple[float, float, float]:
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue


def _mark(axes: Axes, x: float, text: str) -> None:
    place = axes.get_xaxis_transform()
    axes.text(x, 0.98, text, transform=place, rotation=90, ha="center", va="top", fontsize=5, color="#333333")


def bar(axes: Axes, x: float, row: Any, colour: Any, width: float = 0.8) -> None:
    """Draw one bar. `row` is a row of the summary, or None if the method was not run."""
    if row is None or math.isnan(row.iqm):
        _mark(axes, x, "no score" if row is None else "missing")
        return
    partial = row.missing > 0
    axes.bar(x, row.iqm, width, color=colour, edgecolor="#333333", linewidth=0.3, hatch="/////" if partial else None)
    if row.iqm == 0:  # draw a line, since a bar of height 0 would look missing
        axes.plot([x - width / 2, x + width / 2], [0, 0], color=colour, linewidth=2, solid_capstyle="butt", zorder=3)
    if partial:
        _mark(axes, x, f"{row.runs} of {row.runs + row.missing} runs")
    if not math.isnan(row.iqm_low):
        axes.plot([x, x], [row.iqm_low, row.iqm_high], color="black", linewidth=0.8, marker="_", markersize=2.5)


def finish_axes(axes: Axes, title: str, places: Any, labels: Sequence[str], rotation: float = 90) -> None:
    axes.set_title(title)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.grid(axis="y")
    align, mode = ("right", "anchor") if 0 < rotation < 90 else ("center", "default")
    axes.set_xticks(places, list(map(spelt, labels)), rotation=rotation, ha=align, rotation_mode=mode)
    typeset(axes.get_xticklabels(), labels)
    axes.tick_params(axis="x", length=0)
    axes.set_xlim(min(places) - 0.8, max(places) + 0.8)
    axes.use_sticky_edges = False
    axes.margins(y=0.06)
    if np.ptp(axes.get_ylim()) < 1e-12:  # all bars are 0, so do not let rounding errors set the axis limits
        axes.set_ylim(-0.05, 0.05)


def bar_panels(results: Results, bars: int, labels: Sequence[str]) -> tuple[Figure, list[tuple[Axes, str, str, str]]]:
    """Return a figure, and a tuple (axes, scenario, distribution, title) for each of its panels."""
    scenarios, distributions = results.present("scenario", SCENARIOS), results.present("distribution", DISTRIBUTIONS)
    pairs = [(scenario, distribution) for scenario in scenarios for distribution in distributions]
    is_grid = len(distributions) > 1 and len(scenarios) > 1
    rows = len(scenarios) if is_grid else len(pairs)  # otherwise the panels are stacked in one column
    columns = len(pairs) // rows
    width = max(PAGE_WIDTH if columns > 1 else COLUMN_WIDTH, columns * (0.45 + 0.118 * bars))
    height = (1.6 if columns > 1 or rows == 1 else 1.25) + 0.055 * max(len(spelt(label)) for label in labels)
    figure, grid = panels(rows, columns, height, width)
    for axes in grid[:, 0]:
        axes.set_ylabel(Y_LABEL if columns > 1 or rows == 1 else "IQM")
    filled, shown = {cell[:2] for cell in results.cells()}, []
    for axes, (scenario, distribution) in zip(grid.flat, pairs, strict=True):
        if (scenario, distribution) in filled:
            shown.append((axes, scenario, distribution, f"{SCENARIOS[scenario].label}, {DISTRIBUTIONS[distribution]}"))
        else:
            axes.set_axis_off()
    return figure, shown


@styled()
def by_method(results: Results) -> Figure:
    """A bar for each method, in a panel for each scenario and distribution."""
    names = results.method_names()
    labels = {name: titled(results.methods[name]) for name in names}
    figure, grid = bar_panels(results, len(names) + 1, list(labels.values()))
    for axes, scenario, distribution, title in grid:
        rows = {name: row for name in names if (row := results.by_cell.get((scenario, distribution, "main", name)))}
        types = [results.methods[name].data_type for name in rows]
        places = np.arange(len(rows)) + 0.4 * np.cumsum([0, *(a != b for a, b in pairwise(types))])
        for place, row, data_type in zip(places, rows.values(), types, strict=True):
            bar(axes, place, row, COLOURS[data_type])
        finish_axes(axes, title, places, [labels[name] for name in rows])
    # All panels share one y range, with a minimum size, so that noise does not look like a difference.
    limits = [0, _LEAST_TOP, *(limit for axes, *_ in grid for limit in axes.get_ylim())]
    for axes, *_ in grid:
        axes.set_ylim(min(limits) - 0.03 * np.ptp(limits), max(limits))
    legend(figure, data_type_patches(results.methods[name].data_type for name in names))
    return add_note(figure, f"{results.key} {results.footnote()}")


@styled()
def by_task(results: Results) -> Figure:
    """Raw scores, in a panel for each task without normalisers."""
    tasks = raw_scores(results).query("variant == 'main'").groupby(["scenario", "game"], sort=False)
    columns = min(3, len(tasks))
    figure, grid = panels(-(-len(tasks) // columns), columns, 2.3, PAGE_WIDTH if columns > 1 else COLUMN_WIDTH)
    for axes in grid.flat[len(tasks) :]:
        axes.set_axis_off()
    for axes, ((scenario, game), rows) in zip(grid.flat, tasks, strict=False):
        styles = [results.methods[name] for name in rows["method"]]
        shown = rows.rename(columns={"score": "iqm", "low": "iqm_low", "high": "iqm_high"})
        for place, (row, style) in enumerate(zip(shown.itertuples(), styles, strict=True)):
            bar(axes, place, row, COLOURS[style.data_type])
        random = axes.axhline(rows["random_agent"].iloc[0], color="black", linestyle="--", label="A random agent")
        title = f"{SCENARIOS[str(scenario)].label}, {game}"
        finish_axes(axes, title, range(len(rows)), list(map(titled, styles)), rotation=30)
        axes.set_ylabel("Score")
    legend(figure, [random])
    return add_note(figure, f"{RAW_CAPTION} {results.key} {results.whole_note}")


@styled()
def ranked(results: Results) -> Figure:
    """One scenario's methods, best first, with their intervals over all games and in each distribution."""
    cells, (scenario,) = results.and_all_games.by_cell, results.present("scenario", SCENARIOS)
    overall = (cells[scenario, ALL_GAMES, "main", name] for name in results.method_names())
    names = [row.method for row in sorted(overall, key=results.standing, reverse=True)]
    styles = [results.methods[name] for name in names]
    shown = [ALL_GAMES, *results.present("distribution", DISTRIBUTIONS)]
    figure, (row,) = panels(1, len(shown), 0.65 + 0.15 * len(names), sharey=True)
    lines = dict[str, Any]()
    for axes, distribution in zip(row, shown, strict=True):
        found = [cells[scenario, distribution, "main", name] for name in names]
        for place, (name, style, cell) in enumerate(zip(names, styles, found, strict=True)):
            axes.plot([cell.iqm_low, cell.iqm_high], [place] * 2, color=COLOURS[style.data_type], linewidth=1.5)
            axes.plot(cell.iqm, place, "o", color=COLOURS[style.data_type], markersize=4)
            if dashes := _CONTROL_LINES.get(name):
                lines[name] = axes.axvline(
                    cell.iqm, color="#555555", linewidth=0.6, linestyle=dashes, zorder=0, label=style.label
                )
        if large := sum(style.large for style in styles):
            axes.axhspan(-0.6, large - 0.5, color="#eeeeee", linewidth=0, zorder=-1)
        axes.set(title=f"{TITLES[distribution]} ({found[0].games})", xlabel=Y_LABEL)
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(axis="y", length=0)
    row[0].set_ylim(-0.6, len(names) - 0.4)
    row[0].set_yticks(range(len(names)), [spelt(titled(style)) for style in styles])
    typeset(row[0].get_yticklabels(), map(titled, styles))
    legend(figure, [*data_type_patches(style.data_type for style in styles), *lines.values()])
    return add_note(figure, f"{results.key} {results.footnote()}")
