"""The paper's observation O4: methods that score well in offline BC also score well in online RL."""

from dataclasses import replace

import numpy as np

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.report.drawing.table import Table
from atari_pb.report.results import Results
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.correlation import pearson
from atari_pb.statistics.intervals import FEWEST_SEEDS

_PAPERS_CORRELATIONS = {"id": 0.85, "near_ood": 0.61, "far_ood": 0.63}


def scenario_correlations(results: Results) -> dict[str, tuple[int, float, float, float]]:
    """Return (methods, Pearson's r, low, high) by distribution, over methods that finished both scenarios."""
    found = {}
    for distribution in results.present("distribution", _PAPERS_CORRELATIONS):
        cells = [
            [results.by_cell.get((scenario, distribution, "main", name)) for scenario in PAPER_SCENARIOS]
            for name in results.method_names()
        ]
        pairs = [[row.iqm for row in pair] for pair in cells if all(row and not row.missing > 0 for row in pair)]  # type: ignore[union-attr]
        found[distribution] = (len(pairs), *pearson(*np.array(pairs).reshape(-1, 2).T))
    return found


def draw(results: Results) -> Table:
    seeds = max(results.scores[column].nunique() for column in ("seed", "pretrain_seed"))
    rows = [
        [
            DISTRIBUTIONS[name],
            count,
            r,
            *(bounds if seeds >= FEWEST_SEEDS else (None, None)),
            _PAPERS_CORRELATIONS[name],
        ]
        for name, (count, r, *bounds) in scenario_correlations(replace(results, reps=0)).items()
    ]
    columns = ["Distribution", "Methods", "Pearson r", "95% low", "95% high", "The paper's r"]
    return Table(columns, rows, results.footnote(intervals=False))
