"""The games whose normalised scores mislead, and the aggregates without them."""

import math
from dataclasses import replace

import pandas as pd

from atari_pb.analysis.misleading import reasons
from atari_pb.analysis.results import interval_note
from atari_pb.analysis.source import Source
from atari_pb.analysis.statistics import normalise
from atari_pb.analysis.stored import Stored
from atari_pb.analysis.tables.scores import note_without_intervals
from atari_pb.analysis.tables.table import Table
from atari_pb.study.study import Study


def held_scores(study: Study, stored: Stored) -> dict[tuple[str, str], float]:
    """By distribution and game, the best mean score of a policy that holds one action."""
    return {(task.distribution, task.game): stored.score(job) for task, job in study.held_actions.items()}


def normalisers(source: Source) -> Table:
    results, held, rows = source.results, held_scores(source.study, source.stored), []
    for key, (random, reference, whose) in results.normalisers.items():
        score = held.get(key, math.nan)
        why = "; ".join(reasons(key[1], random, reference, whose, score))
        rows.append([key[1], key[0], whose, random, reference, score, normalise(score, random, reference), why])
    columns = [
        "Game",
        "Distribution",
        "Whose",
        "Random agent",
        "Reference",
        "Best held action",
        "Normalised",
        "Misleads because",
    ]
    return Table(columns, sorted(rows, key=lambda row: not row[-1]), note_without_intervals(results))


def robust_summary(source: Source) -> Table:
    results, held = source.results, held_scores(source.study, source.stored)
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
    return Table(columns, rows, f"Misleading games: {left_out}. {results.note} {interval_note(sound)}")
