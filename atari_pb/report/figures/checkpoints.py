"""The score against each swept setting, beside the other methods. `keep_epochs` counts as a sweep over epochs."""

from collections import defaultdict
from dataclasses import replace
from itertools import cycle, product
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import offset_copy

from atari_pb.config.sweeps import as_text
from atari_pb.report.drawing import style
from atari_pb.report.drawing.style import titled
from atari_pb.report.results import ALL_GAMES, PlotStyle, Results
from atari_pb.scenarios import SCENARIOS

_AXES = {
    "epoch": "Epochs of pre-training",
    "step": "Step of training",
    "offline_bc.transitions": "Transitions of demonstrations",
}
_MOST_TICKS = 6


def _lines(methods: dict[str, PlotStyle], setting: str) -> dict[str, list[str]]:
    """Map each line's title to its methods, which differ only in `setting` and settings that vary with it."""
    families: dict[str, dict[str, list[str]]] = {}
    for name, method in methods.items():
        if setting in method.swept:
            others = "".join(f", {key} {as_text(value)}" for key, value in method.swept.items() if key != setting)
            families.setdefault(method.family, {}).setdefault(others, []).append(name)
    lines = {}
    for family, by_others in families.items():
        if all(len(names) == 1 for names in by_others.values()):
            by_others = {"": [name for (name,) in by_others.values()]}
        for others, names in by_others.items():
            points = [methods[name] for name in names]
            marks = "".join(dict.fromkeys(mark for method in points for mark in method.remarks))
            size = points[0].parameters if len({method.parameters for method in points}) == 1 else None
            frozen = any(method.frozen is not False for method in points)
            lines[titled(replace(points[0], label=family + others + marks, parameters=size, frozen=frozen), 60)] = names
    return lines


def _places(axes: Axes, values: dict[str, Any]) -> dict[str, float]:
    """Set up the x axis for the swept values, and return each method's x position."""
    if not all(type(value) in (int, float) for value in values.values()):
        texts = list(dict.fromkeys(map(as_text, values.values())))
        axes.set_xticks(range(len(texts)), texts, rotation=30, ha="right")
        return {name: texts.index(as_text(value)) for name, value in values.items()}
    ticks = sorted(set(values.values()))
    if logarithmic := 0 < 10 * ticks[0] <= ticks[-1]:
        axes.set_xscale("log")
    if logarithmic and len(ticks) <= _MOST_TICKS:
        axes.set_xticks(ticks)
        axes.minorticks_off()
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if ticks[-1] >= 1e4 else "{x:,g}")
    return values


def _points(axes: Axes, places: list[float], rows: list[Any], colour: str, shift: float = 0, **style: Any) -> Any:
    """Plot IQMs with their intervals, `shift` inches to the right. A cross marks an IQM with missing runs."""
    (line,) = axes.plot(places, [row.iqm for row in rows], marker="o", markersize=3, color=colour, **style)
    bars = axes.vlines(places, [row.iqm_low for row in rows], [row.iqm_high for row in rows], colour, linewidth=0.6)
    (crosses,) = axes.plot(places, [row.iqm if row.missing else float("nan") for row in rows], "kx")
    for artist in (line, bars, crosses):
        artist.set_transform(offset_copy(axes.transData, cast("Figure", axes.figure), shift, units="inches"))
    return line


def draw(results: Results) -> Figure:
    scenarios = results.present("scenario", SCENARIOS)
    methods = {name: results.methods[name] for name in results.method_names()}
    values = {
        key: {name: method.swept[key] for name, method in methods.items() if key in method.swept}
        for each in methods.values()
        for key in each.swept
    }
    settings = [key for key in values if len(set(map(as_text, values[key].values()))) > 1] or list(values)
    baselines = [name for name, method in methods.items() if not method.swept.keys() & settings]
    widths = [2.4] * len(settings) + [0.2 + 0.14 * len(baselines)] * bool(baselines)
    size = 2.6 if baselines else 1.9, max(style.COLUMN_WIDTH, 0.5 + sum(widths))
    figure, grid = style.panels(len(scenarios), len(widths), *size, sharey="row", width_ratios=widths)
    palette = cycle(product(("-", "--", ":", "-."), list(style.COLOURS.values())[:0:-1]))
    pens, handles = defaultdict[str, tuple[str, str]](palette.__next__), dict[str, Any]()
    for panels, scenario in zip(grid, scenarios, strict=True):
        cells = results.and_all_games.by_cell
        rows = {name: row for name in methods if (row := cells.get((scenario, ALL_GAMES, "main", name)))}
        for axes, setting in zip(panels, settings, strict=False):
            places, lines = _places(axes, values[setting]), _lines(methods, setting)
            for number, (title, names) in enumerate(lines.items()):
                shift = 0.08 * ((number + 0.5) / len(lines) - 0.5)  # so that intervals do not hide each other
                names = sorted(rows.keys() & names, key=places.__getitem__)
                dashes, colour = pens[title]
                xs, ys = [places[name] for name in names], [rows[name] for name in names]
                handles[title] = _points(axes, xs, ys, colour, shift, label=title, linestyle=dashes)
            axes.set(title=SCENARIOS[scenario].label, xlabel=_AXES.get(setting, setting))
        if beside := sorted(rows.keys() & baselines, key=lambda name: (-rows[name].iqm, name)):
            for place, name in enumerate(beside):
                _points(panels[-1], [place], [rows[name]], style.COLOURS[methods[name].data_type])
            panels[-1].set_xticks(range(len(beside)), [style.titled(methods[name]) for name in beside], rotation=90)
            panels[-1].set(title="Others", xlim=(-0.7, len(beside) - 0.3))
        for axes in panels:
            axes.grid(axis="y")
            if "random" in beside:
                axes.axhline(rows["random"].iqm, color="#555555", linewidth=0.6, linestyle="--")
        panels[0].set_ylabel("IQM over all games")
    style.legend(figure, list(handles.values()))
    untrained = " The grey dashed line is the untrained encoder." * ("random" in baselines)
    return style.add_note(figure, f"{untrained} {results.key} {results.footnote()}")
