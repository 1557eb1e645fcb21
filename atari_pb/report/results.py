"""Scores in the one form that every figure and table is drawn from."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.report.drawing.latex import Typeset, latex_escape
from atari_pb.report.output import Selection
from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.estimates import NO_ENCODER_STD, EncoderStd, Runs
from atari_pb.statistics.intervals import stratified_intervals
from atari_pb.study.arm import Cell
from atari_pb.study.normalisers import RAW
from atari_pb.wording import first_few

CELL = ["scenario", "distribution", "variant", "method"]
SCORE_COLUMNS = [*CELL, "game", "seed", "score", "normalized", "pretrain_seed"]
SUMMARY_COLUMNS = [
    *CELL, "iqm", "iqm_low", "iqm_high", "optimality_gap", "optimality_gap_low", "optimality_gap_high",
    "games", "runs", "missing",
]  # fmt: skip
ALL_GAMES = "all"
DIAGNOSTICS = {
    "training_accuracy": "Training accuracy",
    "held_out_accuracy": "Held-out accuracy",
    "effective_rank": "Effective rank",
    "varying_share": "Varying share",
    "pretraining_loss": "Pre-training's held-out loss",
}
"""The diagnostic columns of `Results.scores`, with their headings."""
YOURS, NOT_FROZEN = "*", "\N{SECTION SIGN}"
YOURS_KEY = f"{YOURS} marks a method under test."
_CELLS_AT_ONCE, _MOST_REMARKS = 256, 8


@dataclass(frozen=True)
class PlotStyle:
    label: str
    data_type: str
    luck: EncoderStd = NO_ENCODER_STD
    """The assumed standard deviations between the method's encoders."""
    family: str = ""
    swept: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The swept values, if the method is a sweep point or a checkpoint. `family` is then the sweep's label."""
    own: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The method's fine-tuning and evaluation settings that the other methods do not share."""
    remarks: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The explanation of each footnote mark on the label."""
    yours: bool = False
    parameters: int | None = None
    frozen: bool | None = None
    """Whether the encoder stayed frozen. None means unknown, as it does for `parameters`."""
    large: bool = False
    """Whether the encoder is so much larger than a fixed protocol's backbone that it is ranked apart."""
    rival: str = ""
    """For a fine-tuning method, the name of its baseline: behavioural cloning on the same encoder."""

    @property
    def starred(self) -> str:
        """The label for a table, with a star if the method is the user's."""
        return Typeset(YOURS + self.label, "{*}" + latex_escape(self.label)) if self.yours else self.label


@dataclass
class Results:
    scores: pd.DataFrame
    """One row per run, with SCORE_COLUMNS. A run that is not finished has NaN."""
    methods: dict[str, PlotStyle]
    note: str
    """The text under every figure and table: the scale, the data, and the differences from the paper's settings."""
    normalisers: dict[tuple[str, str], tuple[float, float, str]] = field(default_factory=dict)
    """The random score, the reference score and their source, by distribution and game."""
    variants: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each variant's actual data size (`size`) and backbone (`model`), as text."""
    reps: int = 0
    """The number of bootstrap resamples. With 0, no intervals of any kind are computed."""
    bootstrap: bool = False
    """Whether to use the paper's stratified bootstrap instead of t-intervals."""
    printed: pd.DataFrame | None = None
    """The paper's own aggregates, which are shown in place of recomputed ones."""
    point_estimates: Callable[[np.ndarray], np.ndarray] = aggregates
    """The function that computes the IQM and the optimality gap when all games have equally many runs."""

    @property
    def is_raw(self) -> pd.Series:
        """A mask of the runs in tasks without normalisers. These runs belong to no cell."""
        return self.scores.get("normalized_by", pd.Series("", self.scores.index)) == RAW

    def cells(self) -> list[Cell]:
        table = self.scores[~self.is_raw] if self.printed is None else self.printed
        return list(dict.fromkeys(map(tuple, table[CELL].to_numpy().tolist())))

    def select(self, selection: Selection) -> "Results":
        cells = selection.of(self.cells())

        def rows(table: pd.DataFrame) -> pd.DataFrame:
            return table[pd.MultiIndex.from_frame(table[CELL]).isin(cells)]

        return replace(self, scores=rows(self.scores), printed=None if self.printed is None else rows(self.printed))

    def on_games(self, games: Any) -> "Results":
        """Restrict the results to these games. The paper's printed aggregates no longer apply, and are dropped."""
        return replace(self, scores=self.scores[self.scores["game"].isin(list(games))], printed=None)

    def method_names(self) -> list[str]:
        """The methods with scores, grouped by data type."""
        present = {cell[3] for cell in self.cells()}
        names = [name for name in self.methods if name in present]
        return sorted(names, key=lambda name: list(DATA_TYPES).index(self.methods[name].data_type))

    def standing(self, row: Any) -> tuple[bool, float]:
        """The sort key of a summary's row: best first, but large encoders after all others."""
        return self.methods[row.method].large, -row.iqm

    def present(self, column: str, order: Any) -> list[str]:
        found = {cell[CELL.index(column)] for cell in self.cells()}
        return [name for name in order if name in found]

    @cached_property
    def runs(self) -> dict[Cell, Runs]:
        """The runs of each (scenario, distribution, variant, method). Games are numbered alike in all of them."""
        scores = self.scores[~self.is_raw]
        numbers = scores.groupby(CELL, sort=False).ngroup().to_numpy(int)
        encoders, games, seeds = (
            pd.factorize(scores[name], sort=True, use_na_sentinel=False)[0]
            for name in ("pretrain_seed", "game", "seed")
        )
        normalised, order = scores["normalized"].to_numpy(float), np.lexsort((seeds, games, encoders, numbers))
        cells = map(tuple, scores[CELL].drop_duplicates().to_numpy().tolist())
        return {
            cell: Runs(normalised[places], encoders[places], games[places], self.methods[cell[3]].luck)
            for cell, places in zip(cells, np.split(order, np.bincount(numbers).cumsum()[:-1]), strict=False)
        }

    def _summaries(self, cells: list[Runs]) -> list[list[float]]:
        """Compute each cell's summary columns from `iqm` on. A cell with missing runs gets no interval."""
        rows, alike = [], defaultdict(list)
        for runs in cells:
            finished = runs.scores[~np.isnan(runs.scores)]
            iqm = gap = math.nan
            if len(finished):
                iqm, gap = (
                    self.point_estimates(finished) if runs.weights.is_even else aggregates(finished, runs.weights)
                )
            counts = len(np.unique(runs.games)), len(finished), len(runs.scores) - len(finished)
            rows.append(row := [iqm, math.nan, math.nan, gap, math.nan, math.nan, *counts])
            if self.reps and runs.strata and self.bootstrap:
                alike[runs.strata].append((row, runs))
            elif self.reps and runs.strata:
                row[1:3], row[4:6] = runs.intervals()
        for strata, members in alike.items():
            for first in range(0, len(members), _CELLS_AT_ONCE):
                some = members[first : first + _CELLS_AT_ONCE]
                found = stratified_intervals(np.stack([runs.scores for _, runs in some]), *strata, self.reps)
                for (row, runs), bounds in zip(some, found, strict=True):
                    tied = np.ptp(bounds, axis=0)[:, None] < 1e-10  # ties give a zero-width interval: replace it
                    row[1:3], row[4:6] = np.where(tied, runs.intervals(), bounds.T) if tied.any() else bounds.T
        return rows

    @cached_property
    def summary(self) -> pd.DataFrame:
        if self.printed is not None:
            return self.printed.reindex(columns=SUMMARY_COLUMNS)
        rows = self._summaries(list(self.runs.values()))
        return pd.DataFrame([[*cell, *row] for cell, row in zip(self.runs, rows, strict=True)], columns=SUMMARY_COLUMNS)

    @cached_property
    def by_cell(self) -> dict[Cell, Any]:
        """The summary's rows, keyed by (scenario, distribution, variant, method)."""
        return {tuple(row[:4]): row for row in self.summary.itertuples(index=False)}

    @cached_property
    def and_all_games(self) -> "Results":
        """These results, with each run repeated under the distribution `all`, except the `mode_change` runs."""
        again = self.scores[self.scores["distribution"] != "mode_change"].assign(distribution=ALL_GAMES)
        return replace(self, scores=pd.concat([self.scores, again], ignore_index=True))

    def with_all_games(self) -> pd.DataFrame:
        """Return the summary with rows for all games, and with the mean and median of the per-game means."""
        both = self.and_all_games
        means = both.scores.groupby([*CELL, "game"])["normalized"].mean()
        return both.summary.join(means.groupby(CELL).agg(["mean", "median"]), on=CELL)

    @property
    def legend(self) -> str:
        """The text that explains the footnote marks on the labels."""
        labels: dict[str, list[str]] = {}
        for name in self.scores["method"].unique():
            for remark in self.methods[name].remarks.values():
                labels.setdefault(remark, []).append(self.methods[name].label)
        parts = [f"{first_few(names)}: {remark}." for remark, names in labels.items()]
        more = [f"{len(parts) - _MOST_REMARKS:,} more are marked likewise."] if parts[_MOST_REMARKS:] else []
        return " ".join([*parts[:_MOST_REMARKS], *more])

    @property
    def key(self) -> str:
        """The text that explains the symbols and parameter counts in a figure's method names."""
        styles = [self.methods[name] for name in self.scores["method"].unique()]
        parts = {
            YOURS_KEY: any(style.yours for style in styles),
            f"{NOT_FROZEN} marks an encoder that is not frozen.": any(style.frozen is False for style in styles),
            "Each name ends with its encoder's parameters.": any(style.parameters for style in styles),
        }
        return " ".join(filter(parts.get, parts))

    @property
    def whole_note(self) -> str:
        return f"{self.note} {self.legend}".strip()

    def footnote(self, intervals: bool = True) -> str:
        """Return the note, followed by what the intervals cover and how many runs are missing."""
        summary, parts = self.summary if intervals else replace(self, reps=0).summary, [self.whole_note]
        encoders = self.scores["pretrain_seed"].nunique()
        if summary["iqm_low"].notna().any() and not self.bootstrap:
            assumed = any(style.luck[0] for style in self.methods.values())
            extent = (
                "at least as report.encoder_luck assumes it" if assumed else "only where a method has several encoders"
            )
            parts.append(f"95% t-intervals cover the fine-tuning seeds, and the variance between encoders {extent}.")
        elif summary["iqm_low"].notna().any():
            covered = (
                f"{encoders} pre-training seeds, resampled first, and the fine-tuning seeds"
                if encoders > 1
                else "fine-tuning seeds only, not pre-training"
            )
            parts.append(
                f"95% stratified-bootstrap intervals, as in the paper, cover {covered}. They tend to be too narrow."
            )
        elif self.reps and intervals and len(summary):
            alike = " in each game, and the same runs of every encoder" if encoders > 1 else ""
            parts.append(f"No intervals: they need three finished seeds{alike}.")
        if missing := int(summary["missing"].sum()):
            parts.append(
                f"PARTIAL: {missing:,} of {len(self.scores):,} runs are missing; what they belong to is marked."
            )
        return " ".join(parts)
