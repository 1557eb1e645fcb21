"""Diagnostics that help to explain a method's score: its accuracy, its loss and statistics of its features."""

import pandas as pd

from atari_pb.report.drawing.table import Table
from atari_pb.report.results import DIAGNOSTICS, Results

CAPTION = "Diagnostics of each method, as means over its runs."
_NOTE = (
    "Accuracy is agreement with the demonstrator, at the end of training and on held-out demonstrations. The effective "
    "rank and the share of the features' mean square that varies between frames are measured on up to 256 frames of "
    "each game. A pre-training loss is comparable only within one objective. An empty cell was not recorded."
)


def diagnostics(results: Results) -> pd.DataFrame:
    """Return a row for each method of the main study, indexed by name. Unrecorded values are NaN."""
    scores = results.scores[results.scores["variant"].eq("main") & results.scores["distribution"].ne("mode_change")]
    means = scores.reindex(columns=list(DIAGNOSTICS)).astype(float).groupby(scores["method"], sort=False).mean()
    return means.reset_index().set_axis(means.index.tolist())


def diagnostics_table(results: Results) -> Table:
    found = diagnostics(results).dropna(how="all", subset=list(DIAGNOSTICS))
    rows = [[results.methods[name].starred, *values] for name, *values in found.itertuples(index=False)]
    return Table(["Method", *DIAGNOSTICS.values()], rows, _NOTE)
