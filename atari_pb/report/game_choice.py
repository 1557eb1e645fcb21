"""Choosing the ten ID games of the `quick` scale, which best represent all fifty in the paper's offline BC."""

from collections.abc import Collection
from functools import cache

import numpy as np
import pandas as pd

from atari_pb.report.misleading import reasons
from atari_pb.report.published import published_results
from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.correlation import rank_correlation
from atari_pb.suites.atari.games import GAMES, NOT_IN_RL_UNPLUGGED

COUNT = 10
_CELL = ("offline_bc", "id", "main")


@cache
def _papers_scores() -> tuple[pd.DataFrame, pd.Series]:
    """Return the paper's normalised scores by method and candidate game, and each method's printed IQM."""
    paper = published_results()
    rows = paper.scores.set_index(["scenario", "distribution", "variant"]).sort_index().loc[[_CELL]]
    scores = rows.pivot(index="method", columns="game", values="normalized").dropna(axis=1)
    usable = [
        name
        for name in scores.columns
        if name not in NOT_IN_RL_UNPLUGGED
        and not reasons(name, GAMES[name].random_score, GAMES[name].reference_score, "paper")
    ]
    return scores[usable], pd.Series({method: paper.by_cell[*_CELL, method].iqm for method in scores.index})


@cache
def chosen_games(held_out: str | None = None) -> list[str]:
    """Greedily choose the games whose IQMs have the least squared error from the methods' printed IQMs."""
    scores, printed = (each.drop(held_out) if held_out else each for each in _papers_scores())
    values, chosen = scores.to_numpy(), list[int]()
    for _ in range(COUNT):
        errors = {
            game: np.square(aggregates(values[:, [*chosen, game]])[0] - printed.to_numpy()).sum()
            for game in range(values.shape[1])
            if game not in chosen
        }
        chosen.append(min(errors, key=errors.__getitem__))
    return sorted(scores.columns[chosen])


def held_out_agreement() -> float:
    """Spearman's correlation with the printed IQMs, where each method is scored on games chosen without it."""
    scores, printed = _papers_scores()
    estimates = [aggregates(scores[chosen_games(method)].to_numpy()[row])[0] for row, method in enumerate(scores.index)]
    return rank_correlation(np.array(estimates), printed.to_numpy())


def choice_note(id_games: Collection[str]) -> str:
    if len(id_games) != COUNT or sorted(id_games) != chosen_games():
        return ""
    return (
        "The ten ID games were chosen from the paper's scores in offline BC. With each method held out of the choice, "
        f"the rank correlation with its printed ID ranking is {held_out_agreement():.2f}."
    )
