"""A table of the results beside the paper's methods, on the same games."""

import numpy as np

from atari_pb.report.beside_paper import beside_paper, subset_agreement
from atari_pb.report.drawing.table import Table
from atari_pb.report.results import Results


def draw(ours: Results) -> Table:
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
