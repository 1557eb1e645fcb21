"""Scores in the one form that every figure and table is drawn from."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from atari_pb.analysis.statistics import aggregates, intervals
from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.study.outputs import Cell, Selection

CELL = ["scenario", "distribution", "variant", "method"]
SCORE_COLUMNS = [*CELL, "game", "seed", "score", "normalized", "pretrain_seed"]
SUMMARY_COLUMNS = [
    *CELL, "iqm", "iqm_low", "iqm_high", "optimality_gap", "optimality_gap_low", "optimality_gap_high",
    "games", "runs", "missing",
]  # fmt: skip


@dataclass(frozen=True)
class Look:
    label: str
    data_type: str


@dataclass
class Results:
    scores: pd.DataFrame
    """One row per run, with SCORE_COLUMNS. A run that is not finished has NaN."""
    methods: dict[str, Look]
    note: str
    """The scale, the data and the departures, which every figure and table repeats."""
    normalisers: dict[tuple[str, str], tuple[float, float, str]] = field(default_factory=dict)
    """By distribution and game: the random score, the reference score and whose they are."""
    variants: dict[str, dict[str, str]] = field(default_factory=dict)
    """By variant: its true `size` of data and of `model`, as text."""
    reps: int = 0
    printed: pd.DataFrame | None = None
    """The paper's own aggregates, which are shown in place of recomputed ones."""

    def cells(self) -> list[Cell]:
        table = self.scores if self.printed is None else self.printed
        return list(dict.fromkeys(map(tuple, table[CELL].to_numpy().tolist())))

    def select(self, selection: Selection) -> "Results":
        cells = selection.of(self.cells())

        def rows(table: pd.DataFrame) -> pd.DataFrame:
            return table[pd.MultiIndex.from_frame(table[CELL]).isin(cells)]

        return replace(self, scores=rows(self.scores), printed=None if self.printed is None else rows(self.printed))

    def on_games(self, games: Any) -> "Results":
        """Aggregates over these games alone, which the paper does not print."""
        return replace(self, scores=self.scores[self.scores["game"].isin(list(games))], printed=None)

    def method_names(self) -> list[str]:
        """Those with scores, grouped by data type."""
        present = {cell[3] for cell in self.cells()}
        names = [name for name in self.methods if name in present]
        return sorted(names, key=lambda name: list(DATA_TYPES).index(self.methods[name].data_type))

    def present(self, column: str, order: Any) -> list[str]:
        found = {cell[CELL.index(column)] for cell in self.cells()}
        return [name for name in order if name in found]

    @cached_property
    def summary(self) -> pd.DataFrame:
        if self.printed is not None:
            return self.printed.reindex(columns=SUMMARY_COLUMNS)
        rows = [[*cell, *summarise(runs, self.reps)] for cell, runs in self.scores.groupby(CELL, sort=False)]
        return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)

    @cached_property
    def by_cell(self) -> dict[Cell, Any]:
        """The summary's rows."""
        return {tuple(row[:4]): row for row in self.summary.itertuples(index=False)}


def summarise(runs: pd.DataFrame, reps: int) -> list[float]:
    """The summary's columns from `iqm` on. Where runs are missing, it is over the others and has no interval."""
    finished = runs["normalized"].dropna().to_numpy(float)
    iqm, gap = aggregates(finished) if len(finished) else (math.nan, math.nan)
    bounds = None
    counts = runs.groupby(["pretrain_seed", "game"], dropna=False).size()
    encoders, games = runs["pretrain_seed"].nunique(dropna=False), runs["game"].nunique()
    if reps and len(finished) == len(runs) and counts.nunique() == 1 and len(counts) == encoders * games:
        ordered = runs.sort_values(["pretrain_seed", "game", "seed"])["normalized"].to_numpy(float)
        bounds = intervals(ordered.reshape(encoders, games, -1).transpose(0, 2, 1), reps)
    low, high = np.full((2, 2), math.nan) if bounds is None else bounds
    return [iqm, low[0], high[0], gap, low[1], high[1], games, len(finished), len(runs) - len(finished)]


def interval_note(results: Results) -> str:
    """Which variance the intervals cover, and whether any run is missing."""
    summary, parts = results.summary, []
    if summary["iqm_low"].notna().any():
        encoders = results.scores["pretrain_seed"].nunique()
        covered = (
            f"{encoders} pre-training seeds, resampled first, and the fine-tuning seeds"
            if encoders > 1
            else "fine-tuning seeds only, not pre-training"
        )
        parts.append(f"95% stratified-bootstrap intervals cover {covered}.")
    elif results.reps:
        parts.append("No intervals: they need three finished seeds.")
    if missing := int(summary["missing"].sum()):
        parts.append(
            f"PARTIAL: {missing:,} of {len(results.scores):,} runs are missing; what they belong to is marked."
        )
    return " ".join(parts)
