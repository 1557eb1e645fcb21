"""Two extra tables: raw scores in tasks without normalisers, and human-normalised scores over all games."""

from dataclasses import replace

import numpy as np
import pandas as pd

from atari_pb.report.results import Results
from atari_pb.statistics.estimates import mean_of

RAW_CAPTION = "Raw scores in tasks without normalisers: the mean over runs, with its 95% t-interval."
HUMAN_CAPTION = "Human-normalised scores over all games: the IQM with its 95% interval, the mean and the median."
_RAW_COLUMNS = ["scenario", "game", "variant", "method", "score", "low", "high", "runs", "missing", "random_agent"]
_HUMAN_COLUMNS = ["scenario", "method", "iqm", "iqm_low", "iqm_high", "mean", "median", "optimality_gap", "games"]


def raw_scores(results: Results) -> pd.DataFrame:
    """Return a row for each method in each task without normalisers, best first."""
    rows = []
    for key, runs in results.scores[results.is_raw].groupby(_RAW_COLUMNS[:4], sort=False):
        scores = runs["score"].dropna().to_numpy()
        random = results.normalisers["other", str(key[1])][0]
        mean = mean_of(scores, unit=float(np.nanmax([1, *np.abs(scores - random)])))
        rows.append([*key, mean.value, *mean.interval(), len(scores), len(runs) - len(scores), random])
    table = pd.DataFrame(rows, columns=_RAW_COLUMNS)
    return table.sort_values(["scenario", "game", "score"], ascending=[True, True, False], ignore_index=True)


def human_normalised(results: Results) -> pd.DataFrame:
    """Return one row per method, best first, listing the games that its encoder was pre-trained on."""
    scores = results.scores[(results.scores["normalized_by"] == "human") & (results.scores["variant"] == "main")]
    if scores.empty:
        return pd.DataFrame(columns=[*_HUMAN_COLUMNS, "missing", "seen_in_pretraining"])

    def seen(method: str) -> str:
        runs = scores[scores["method"] == method]
        if runs["seen_in_pretraining"].isna().all():
            return "none" if results.methods[method].data_type == "none" else "unknown"
        return ", ".join(runs["game"][runs["seen_in_pretraining"].eq(True)].unique()) or "none"

    table = replace(results, scores=scores).with_all_games().query("distribution == 'all'")
    table = table[[*_HUMAN_COLUMNS, "missing"]].assign(seen_in_pretraining=table["method"].map(seen))
    return table.sort_values(["scenario", "iqm"], ascending=[True, False], ignore_index=True)


def as_text(results: Results) -> list[str]:
    """Format the human-normalised and raw score tables for a terminal, skipping empty ones."""
    tables = {HUMAN_CAPTION: human_normalised(results), RAW_CAPTION: raw_scores(results)}
    return [
        f"{caption}\n{table.dropna(axis=1, how='all').to_string(index=False, float_format='{:.5g}'.format)}"
        for caption, table in tables.items()
        if len(table)
    ]
