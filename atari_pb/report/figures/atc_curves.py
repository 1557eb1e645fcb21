"""The ATC studies' learning curves, game by game, with intervals over seeds."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from atari_pb.report.drawing.style import COLOURS, COLUMN_WIDTH, PAGE_WIDTH, add_note, legend, panels, short
from atari_pb.report.figures.lines import sampled_curves
from atari_pb.report.report_data import ReportData
from atari_pb.statistics.estimates import mean_of
from atari_pb.statistics.intervals import FEWEST_SEEDS, mean_interval
from atari_pb.study.atc.comparisons import ONLINE

_PALETTE = (
    "#000000",
    *(COLOURS[name] for name in ("demonstration", "image", "video", "trajectory", "other")),
    "#56B4E9",
)


def band(scores: np.ndarray) -> np.ndarray:
    """Return the mean's [lows, highs] from (steps, runs) scores: by bootstrap, or Wilson's interval if all tie."""
    bounds, spreads = mean_interval(scores), np.ptp(scores, axis=1)
    tied = np.isclose(spreads, 0)
    for step in np.flatnonzero(tied):
        unit = 1.0 if tied.all() else spreads.max()
        bounds[:, step] = mean_of(np.full_like(scores[step], scores[step, 0]), unit).interval()
    return bounds


def game_curves(
    curves: Mapping[str, Mapping[str, Sequence[np.ndarray]]], note: str, measure: str = "Training score"
) -> Figure:
    """Draw a panel for each game. `curves` has each seed's [steps, scores], by game and label."""
    labels = list(dict.fromkeys(label for by_label in curves.values() for label in by_label))
    styles: dict[str, tuple[str, Any]] = {
        label: (colour, ("-", "--", ":")[number // len(_PALETTE) % 3])
        for number, (label, colour) in enumerate(zip(labels, cycle(_PALETTE)))
    }
    columns = min(4, len(curves))
    figure, grid = panels(-(-len(curves) // columns), columns, 1.9, PAGE_WIDTH if columns > 1 else COLUMN_WIDTH)
    for axes in grid.flat[len(curves) :]:
        axes.set_axis_off()
    for axes, (game, by_label) in zip(grid.flat, curves.items(), strict=False):
        for label, seeds in by_label.items():
            steps, scores = sampled_curves(list(seeds))
            colour, dashes = styles[label]
            if len(steps):
                axes.plot(
                    steps, scores.mean(1), color=colour, linestyle=dashes, marker=("." if len(steps) == 1 else "")
                )
                if len(seeds) >= FEWEST_SEEDS:
                    axes.fill_between(steps, *band(scores), color=colour, alpha=0.2, linewidth=0)
        if not axes.lines:
            axes.text(0.5, 0.5, "no episode finished", transform=axes.transAxes, ha="center", color="#666666")
        axes.set(title=game, xlabel="Steps", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
        axes.grid()
    for axes in grid[:, 0]:
        axes.set_ylabel(measure)
    legend(figure, [Line2D([], [], label=short(label, 40), color=c, linestyle=d) for label, (c, d) in styles.items()])
    fewest = min(len(seeds) for by_label in curves.values() for seeds in by_label.values())
    bands = "Bands are 95% bootstrap intervals over runs." if fewest >= FEWEST_SEEDS else "A band needs three seeds."
    return add_note(figure, f"Lines are means over seeds. {bands} {note}")


def draw(data: ReportData, figure: str) -> Figure:
    """The ATC studies' learning curves. Each study says which runs a figure shows, in `study.shown`."""
    shown, runs = data.study.shown[figure], list(data.study.shown[figure].values())
    by_game: dict[str, dict[str, list[np.ndarray]]] = {}
    layouts: dict[str, str] = {}
    for (label, _), run, record in zip(shown, runs, data.stored.runs(runs), strict=True):
        assert record is not None, f"{run.job.path} is an input of this figure"
        by_game.setdefault(run.task.game, {}).setdefault(label, []).append(record.curve)
        layouts |= record.layouts
    offline = [run for run in runs if run.variant != ONLINE]
    beside = "".join({f", but for {run.method.label}'s" for run in runs if run.variant == ONLINE})
    frozen = f"The encoders are frozen{beside}. " if offline and all(run.method.frozen for run in offline) else ""
    evaluated = getattr(dict(runs[0].job.spec)["training"], "evaluation_episodes", 0)
    note = frozen + data.note(layouts)
    return game_curves(by_game, note, "Score of the mean action" if evaluated else "Training score")
