"""What reusing views does to scores: each variant of a study beside its main runs, paired by game and seed.

docs/quick.md has the commands that make the scores.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from atari_pb.report.drawing.style import COLOURS, panels, styled

_RESAMPLES = 20_000


def by_game(values: pd.Series) -> np.ndarray:
    """(games, seeds)"""
    table = values.rename("value").reset_index().pivot(index="game", columns="seed", values="value")
    if table.isna().any(axis=None):
        raise SystemExit("Some runs have no partner. Finish the study first.")
    return table.to_numpy()


def mean_and_interval(differences: np.ndarray) -> tuple[float, float, float]:
    """95%, by a bootstrap of each game's seeds. Drawing one seed fewer than there are keeps its variance unbiased."""
    games, seeds = differences.shape
    drawn = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, games, seeds - 1))
    low, high = np.quantile(np.take_along_axis(differences[None], drawn, 2).mean((1, 2)), [0.025, 0.975])
    return differences.mean(), low, high


def prices(scores: pd.DataFrame) -> pd.DataFrame:
    runs = scores.dropna(subset="normalized").set_index(["variant", "game", "seed"])["normalized"]
    rows = {}
    for variant in runs.index.unique("variant"):
        values = by_game(runs[variant])
        spread = np.sqrt(values.var(axis=1, ddof=1).mean())
        rows[variant] = (values.mean(), *mean_and_interval(by_game(runs[variant] - runs["main"])), spread)
    return pd.DataFrame.from_dict(rows, "index", columns=["mean", "difference", "low", "high", "sd between seeds"])


def curve(table: pd.DataFrame) -> Figure:
    """Of the variants `views1`, `views4` and so on."""
    shared = table.drop("main").rename(lambda name: int(name.removeprefix("views"))).sort_index()
    figure, ((axes,),) = panels(1, 1, height=2, width=4)
    axes.axhline(0, color=COLOURS["none"], label="each seed with 100 views of its own")
    errors = (shared["difference"] - shared["low"], shared["high"] - shared["difference"])
    style = {"marker": "o", "markersize": 3, "capsize": 2, "color": COLOURS["demonstration"]}
    axes.errorbar(shared.index, shared["difference"], errors, label="shared views, with 95% intervals", **style)
    axes.set(xscale="log", xlabel="Views of each stack in 100 epochs", ylabel="Change in normalised score")
    axes.set_xticks(shared.index, map(str, shared.index))
    axes.minorticks_off()
    axes.legend(loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.view_price", description=__doc__)
    parser.add_argument("scores", type=Path, help="the study's scores.csv")
    parser.add_argument("--figure", type=Path, help="where to draw the curve of offline BC")
    options = parser.parse_args()
    table = prices(pd.read_csv(options.scores))
    print(table.round(3).to_string())
    if options.figure:
        with styled():
            curve(table).savefig(options.figure, dpi=150)


if __name__ == "__main__":
    main()
