"""Figures with a line for each method, and curves on common steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from atari_pb.report.drawing.style import COLOURS, add_note, legend, panels, titled
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import Results
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.aggregates import Weights, aggregates, normalise

_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (8, 3)))
Line = Callable[[str, pd.DataFrame], tuple[np.ndarray, np.ndarray]]
_CURVE_POINTS = 20


def sampled_curves(curves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Resample each run's [steps, values] at common steps. Return those steps and a (steps, runs) array.

    Each value is a mean over the preceding interval. The steps start once every run has a value.
    """
    if not all(curve.size for curve in curves):
        return np.empty(0), np.empty((0, len(curves)))
    first, last = max(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves)

    def recent(steps: np.ndarray, values: np.ndarray, at: float) -> float:
        start, stop = np.searchsorted(steps, [at - last / _CURVE_POINTS, at], side="right")
        return float(values[min(start, stop - 1) : stop].mean())

    grid = np.unique(np.linspace(first, last, _CURVE_POINTS))
    if all(curve.shape[1] <= _CURVE_POINTS and np.array_equal(curve[0], curves[0][0]) for curve in curves):
        grid = curves[0][0]  # a finer grid would draw a staircase
    return grid, np.array([[recent(curve[0], curve[1], at) for curve in curves] for at in grid])


def method_lines(results: Results, line: Line, axis_labels: Callable[[str], tuple[str, str]]) -> Figure:
    """Draw a panel per scenario and distribution, with a line per method, coloured by its data type."""
    names = results.method_names()
    types = [results.methods[name].data_type for name in names]
    styles: dict[str, dict[str, Any]] = {
        name: {"color": COLOURS[kind], "linestyle": _DASHES[types[:number].count(kind) % len(_DASHES)]}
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
                    axes.plot(x, y, marker="o" if len(x) == 1 else None, markersize=2.5, **styles[str(name)])
            if not axes.lines:
                axes.text(0.5, 0.5, "nothing finished", transform=axes.transAxes, ha="center", color="#666666")
            axes.set(
                title=f"{SCENARIOS[scenario].label}, {DISTRIBUTIONS[distribution]}", xlabel=axis_labels(scenario)[0]
            )
            axes.locator_params(nbins=5)
            axes.grid()
        row[0].set_ylabel(axis_labels(scenario)[1])
    legend(figure, [Line2D([], [], label=titled(results.methods[name]), **styles[name]) for name in names])
    return figure


def curves(data: ReportData) -> Figure:
    """The learning curves of fine-tuning, over all games."""
    results = data.results
    records = zip(results.scores["file"], (data.stored.run(run.job) for run in data.runs), strict=True)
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
        return grid, aggregates(sampled, Weights.of(runs["game"].factorize()[0]))[0]

    figure = method_lines(results, line, lambda scenario: SCENARIOS[scenario].curve_axes)
    return add_note(figure, f"Lines are IQMs over games and seeds. {results.key} {results.footnote(intervals=False)}")


def profiles(results: Results) -> Figure:
    """Performance profiles."""
    known = results.scores["normalized"].dropna()
    ends = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 1)
    thresholds = np.linspace(np.clip(ends[0], -1, 0) - 0.05, np.clip(ends[1], 1, 3) + 0.05, 300)

    def line(scenario: str, runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        shares = Weights.of(runs["game"].factorize()[0]).shares
        return thresholds, (runs["normalized"].to_numpy() > thresholds[:, None]) @ shares

    figure = method_lines(results, line, lambda scenario: ("Normalised score τ", "Share of runs above τ"))
    return add_note(figure, f"{results.key} {results.footnote(intervals=False)}")
