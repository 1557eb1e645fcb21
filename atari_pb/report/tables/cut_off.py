"""The share of episodes that reached the step limit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from atari_pb.report.drawing.table import Table
from atari_pb.report.output import BEYOND, Selection, TableOutput

if TYPE_CHECKING:
    from atari_pb.report.results import Results


def draw(results: Results) -> Table:
    from atari_pb.report.results import CELL

    rows = []
    for (scenario, distribution, _, name), runs in results.scores.groupby(CELL, sort=False):
        played = runs["episodes"].sum()
        by_game = runs.groupby("game")[["cut_off", "episodes"]].sum()
        mostly = by_game.index[2 * by_game["cut_off"] > by_game["episodes"]]
        share = float(runs["cut_off"].sum() / played) if played else math.nan
        rows.append([scenario, distribution, name, int(played), share, ", ".join(mostly)])
    columns = ["Scenario", "Distribution", "Method", "Episodes", "Share cut off", "Games where most were"]
    return Table(columns, rows, results.footnote(intervals=False))


_CAPTION = "Episodes that were cut off at the step limit."
OUTPUTS = [TableOutput("cut_off", BEYOND, draw, _CAPTION, Selection(distributions=None))]
