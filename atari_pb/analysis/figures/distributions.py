"""Figures that show more than one number per method: profiles, chances of improvement and learning curves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from atari_pb.analysis.figures.style import COLOURS, PAGE_WIDTH, add_note, legend, panels, short
from atari_pb.analysis.results import Results, interval_note
from atari_pb.analysis.source import Source
from atari_pb.analysis.statistics import aggregates, improvement, normalise, sampled_curves
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS

_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (8, 3)))
Line = Callable[[str, pd.DataFrame], tuple[np.ndarray, np.ndarray]]


class _LineStyle(TypedDict):
    color: str
    linestyle: Any


def _note(results: Results, lead: str) -> str:
    return f"{lead} {results.note} {interval_note(replace(results, reps=0))}"


def _lines(results: Results, line: Line, axis_labels: Callable[[str], tuple[str, str]]) -> Figure:
    """A panel per scenario and distribution, and in each a line per method: its colour and a dash of its own."""
    names = results.method_names()
    types = [results.methods[name].data_type for name in names]
    looks = {
        name: _LineStyle(color=COLOURS[kind], linestyle=_DASHES[types[:number].count(kind) % len(_DASHES)])
        for number, (name, kind) in enumerate(zip(names, types, strict=True))
    }
    scenarios, distributions = results.present("scenario", SCENARIOS), results.present("distribution", DISTRIBUTIONS)
    figure, grid = panels(len(scenarios), len(distributions), 1.9)
    finished = results.scores.dropna(subset="normalized")
    for row, scenario in zip(grid, scenarios, strict=True):
        for axes, distribution in zip(row, distributions, strict=True):
            shown = finished[(finished["scenario"] == scenario) & (finished["distribution"] == distribution)]
            for name, runs in shown.groupby("method"):
                x, y = line(scenario, runs)
                if len(x):
                    axes.plot(x, y, marker="o" if len(x) == 1 else None, markersize=2.5, **looks[str(name)])
            if not axes.lines:
                axes.text(0.5, 0.5, "nothing finished", transform=axes.transAxes, ha="center", color="#666666")
            axes.set(
                title=f"{SCENARIOS[scenario].label}, {DISTRIBUTIONS[distribution]}", xlabel=axis_labels(scenario)[0]
            )
            axes.locator_params(nbins=5)
            axes.grid()
        row[0].set_ylabel(axis_labels(scenario)[1])
    legend(figure, [Line2D([], [], label=short(results.methods[name].label), **looks[name]) for name in names])
    return figure


def profiles(results: Results) -> Figure:
    known = results.scores["normalized"].dropna()
    ends = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 1)
    thresholds = np.linspace(np.clip(ends[0], -1, 0) - 0.05, np.clip(ends[1], 1, 3) + 0.05, 300)

    def line(scenario: str, runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return thresholds, (runs["normalized"].to_numpy() > thresholds[:, None]).mean(1)

    figure = _lines(results, line, lambda scenario: ("Normalised score τ", "Share of runs above τ"))
    return add_note(figure, _note(results, ""))


def curves(source: Source) -> Figure:
    results = source.results
    records = zip(results.scores["file"], (source.stored.run(run.job) for run in source.runs), strict=True)
    by_file = {file: record.curve for file, record in records if record}

    def line(scenario: str, runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        traces = []
        for distribution, game, file in runs[["distribution", "game", "file"]].to_numpy():
            steps, values = by_file[file]
            if SCENARIOS[scenario].curve_is_score:
                random, reference, _ = results.normalisers[distribution, game]
                values = np.array([normalise(value, random, reference) for value in values.tolist()])
            traces.append(np.stack([steps, values]))
        grid, sampled = sampled_curves(traces)
        return grid, aggregates(sampled)[0]

    figure = _lines(results, line, lambda scenario: SCENARIOS[scenario].curve_axes)
    return add_note(figure, _note(results, "Lines are IQMs over games and seeds."))


def _improvement_panel(axes: Axes, runs: pd.DataFrame, names: list[str], labels: list[str]) -> Any:
    by_method: dict[str, dict[str, np.ndarray]] = {name: {} for name in names}
    for (name, game), scores in runs.dropna(subset="score").groupby(["method", "game"])["score"]:
        by_method[str(name)][str(game)] = scores.to_numpy()
    chances = np.full((len(names), len(names)), np.nan)
    for row, ours in enumerate(by_method.values()):
        for column, theirs in enumerate(by_method.values()):
            if row != column and (games := [game for game in ours if game in theirs]):
                chance = improvement([ours[game] for game in games], [theirs[game] for game in games])
                chances[row, column] = chance
                colour = "white" if abs(chance - 0.5) > 0.3 else "black"
                axes.text(column, row, f"{100 * chance:.0f}", ha="center", va="center", fontsize=5, color=colour)
    axes.set_xticks(range(len(names)), labels, rotation=90)
    axes.set_yticks(range(len(names)), labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes.imshow(100 * chances, cmap="PuOr", vmin=0, vmax=100, aspect="auto")


def improvements(results: Results) -> Figure:
    names, scenarios = results.method_names(), results.present("scenario", SCENARIOS)
    labels = [short(results.methods[name].label) for name in names]
    side = max(1.5, 0.17 * len(names)) + 0.055 * max(map(len, labels))
    figure, grid = panels(1, len(scenarios), side, max(PAGE_WIDTH, len(scenarios) * side + 0.7))
    for axes, scenario in zip(grid[0], scenarios, strict=True):
        image = _improvement_panel(axes, results.scores[results.scores["scenario"] == scenario], names, labels)
        axes.set_title(SCENARIOS[scenario].label)
    figure.colorbar(image, ax=grid[0], label="Row beats column (%)", aspect=30)
    return add_note(figure, _note(results, "Over all games together; a tie counts half."))
