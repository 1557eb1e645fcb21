"""The probability of improvement, for each pair of methods."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from atari_pb.report.drawing.style import PAGE_WIDTH, add_note, panels, titled
from atari_pb.report.results import Results
from atari_pb.scenarios import SCENARIOS
from atari_pb.statistics.aggregates import improvement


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


def draw(results: Results) -> Figure:
    names, scenarios = results.method_names(), results.present("scenario", SCENARIOS)
    labels = [titled(results.methods[name]) for name in names]
    side = max(1.5, 0.17 * len(names)) + 0.055 * max(map(len, labels))
    figure, grid = panels(1, len(scenarios), side, max(PAGE_WIDTH, len(scenarios) * side + 0.7))
    for axes, scenario in zip(grid[0], scenarios, strict=True):
        image = _improvement_panel(axes, results.scores[results.scores["scenario"] == scenario], names, labels)
        axes.set_title(SCENARIOS[scenario].label)
    figure.colorbar(image, ax=grid[0], label="Row beats column (%)", aspect=30)
    return add_note(
        figure, f"Over all games together; a tie counts half. {results.key} {results.footnote(intervals=False)}"
    )
