"""The games whose normalised scores mislead, and the aggregates without them."""

import math
from dataclasses import replace

import pandas as pd

from atari_pb.report.drawing.table import Table
from atari_pb.report.misleading import reasons
from atari_pb.report.report_data import ReportData
from atari_pb.statistics.aggregates import normalise


def normalisers(data: ReportData) -> Table:
    results, held, rows = data.results, data.held_scores(), []
    for key, (random, reference, source) in results.normalisers.items():
        score = held.get(key, math.nan)
        why = "; ".join(reasons(key[1], random, reference, source, score))
        rows.append([key[1], key[0], source, random, reference, score, normalise(score, random, reference), why])
    columns = ["Game", "Distribution", "Whose", "Random agent", "Reference"]
    columns += ["Best held action", "Normalised", "Misleads because"]
    return Table(columns, sorted(rows, key=lambda row: not row[-1]), results.footnote(intervals=False))


def robust_summary(data: ReportData) -> Table:
    results, held = data.results, data.held_scores()
    misleading = [
        key for key, scores in results.normalisers.items() if reasons(key[1], *scores, held.get(key, math.nan))
    ]
    flagged = pd.MultiIndex.from_frame(results.scores[["distribution", "game"]]).isin(misleading)
    sound = replace(results, scores=results.scores[~flagged], printed=None)
    rows = []
    for cell, every in replace(results, reps=0).by_cell.items():
        row = sound.by_cell.get(cell)
        without = [row.games, row.iqm, row.iqm_low, row.iqm_high, row.optimality_gap] if row else [0, *[None] * 4]
        rows.append([*cell[:2], cell[3], every.iqm, every.optimality_gap, *without, every.missing])
    columns = ["Scenario", "Distribution", "Method", "IQM, all games", "Gap, all games"]
    columns += ["Sound games", "IQM", "95% low", "95% high", "Gap", "Runs missing"]
    left_out = ", ".join(dict.fromkeys(game for _, game in misleading)) or "none"
    return Table(columns, rows, f"Misleading games: {left_out}. {sound.footnote()}")
