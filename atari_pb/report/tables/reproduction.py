"""This study's aggregates beside the paper's."""

import math
from typing import Any

import numpy as np

from atari_pb.report.drawing.table import Table
from atari_pb.report.published import published_results
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import Results
from atari_pb.statistics.correlation import rank_correlation

NOT_COMPARABLE = "At another scale or on other data, this run and the paper are not comparable."


def paper_note(results: Results, comparable: bool) -> str:
    return f"{'' if comparable else NOT_COMPARABLE} {results.footnote()}"


def reproduction(results: Results, comparable: bool) -> Table:
    paper = published_results().by_cell
    rows: list[list[Any]] = []
    for group, summary in results.summary.groupby(["scenario", "distribution", "variant"], sort=False):
        ours: list[Any] = list(summary.itertuples(index=False))
        theirs = [paper[cell].iqm if (cell := row[:4]) in paper else math.nan for row in ours]
        both = [(row.iqm, iqm) for row, iqm in zip(ours, theirs, strict=True) if not (row.missing or math.isnan(iqm))]
        agreement = rank_correlation(*np.array(both).reshape(-1, 2).T)
        rows += [
            [*group, row.method, row.iqm, row.iqm_low, row.iqm_high, row.missing, iqm, agreement]
            for row, iqm in zip(ours, theirs, strict=True)
        ]
    columns = ["Scenario", "Distribution", "Variant", "Method", "IQM here", "95% low", "95% high", "Runs missing"]
    return Table([*columns, "The paper's IQM", "Rank correlation of the group"], rows, paper_note(results, comparable))


def is_comparable(data: ReportData) -> bool:
    sources = {source for *_, source in data.results.normalisers.values()}
    return data.study.settings.scale == "paper" and sources.isdisjoint(("teacher", "open", "borrowed"))


def draw(data: ReportData) -> Table:
    return reproduction(data.results, is_comparable(data))
