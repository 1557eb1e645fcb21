"""A table and a bar chart of the results beside the paper's methods, on the same games."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.report.drawing.table import Table
from atari_pb.report.output import BESIDE, FigureOutput, Selection, TableOutput
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import GAMES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from atari_pb.report.results import Results

CAPTION = "These scores beside the paper's methods, on the same games."


def _shares_an_axis(study: Study) -> bool:
    return any(task.game in GAMES and study.normalisers[task].source == "paper" for task in study.tasks)


def draw_bars(ours: Results) -> Figure:
    from atari_pb.report.beside_paper import beside_paper
    from atari_pb.report.drawing.bars import by_method

    return by_method(beside_paper(ours))


def draw(ours: Results) -> Table:
    import numpy as np

    from atari_pb.report.beside_paper import beside_paper, subset_agreement

    combined = beside_paper(ours)
    agreement = subset_agreement(combined)
    rows = [
        [
            *cell[:2],
            combined.methods[cell[3]].label,
            row.games,
            row.iqm,
            row.iqm_low,
            row.iqm_high,
            row.missing,
            agreement.get(cell[:2]),
        ]
        for cell, row in sorted(combined.by_cell.items(), key=lambda item: (item[0][:2], -np.nan_to_num(item[1].iqm)))
    ]
    columns = ["Scenario", "Distribution", "Method", "Games", "IQM"]
    columns += ["95% low", "95% high", "Scores missing", "Subset agreement"]
    return Table(columns, rows, combined.footnote())


_RUNS = Selection(tuple(PAPER_SCENARIOS))
OUTPUTS = [
    kind("beside_paper", BESIDE, function, CAPTION, _RUNS, when=_shares_an_axis)
    for kind, function in ((FigureOutput, draw_bars), (TableOutput, draw))
]
