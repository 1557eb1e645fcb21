"""The share of episodes that reached the step limit."""

import math

from atari_pb.report.drawing.table import Table
from atari_pb.report.results import CELL, Results


def draw(results: Results) -> Table:
    rows = []
    for (scenario, distribution, _, name), runs in results.scores.groupby(CELL, sort=False):
        played = runs["episodes"].sum()
        by_game = runs.groupby("game")[["cut_off", "episodes"]].sum()
        mostly = by_game.index[2 * by_game["cut_off"] > by_game["episodes"]]
        share = float(runs["cut_off"].sum() / played) if played else math.nan
        rows.append([scenario, distribution, name, int(played), share, ", ".join(mostly)])
    columns = ["Scenario", "Distribution", "Method", "Episodes", "Share cut off", "Games where most were"]
    return Table(columns, rows, results.footnote(intervals=False))
