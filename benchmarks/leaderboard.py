"""Make the results that come with the package, and say how far they can be trusted.

`python -m benchmarks.leaderboard RESULTS` runs whatever that folder lacks, which takes hours from nothing.
"""

import sys
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import atari_pb
from atari_pb.leaderboard.shipped import FOLDER, OPEN, shipped
from atari_pb.report.published import published_results
from atari_pb.report.results import ALL_GAMES, Results
from atari_pb.seeding import stream
from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.correlation import rank_correlation
from atari_pb.statistics.differences import LEVEL, Difference
from atari_pb.statistics.estimates import NO_ENCODER_STD, EncoderStd, Runs, winsorised
from benchmarks.inputs import paper_settings

REPEATED, SEEDS, SCENARIO = ("random", "atc"), [0, 1, 2], "offline_bc"


def make(results: Path) -> None:
    for name in (name for name in paper_settings().methods if name != "e2e_resnet"):
        seeds = {"seeds": SEEDS if name in REPEATED else SEEDS[:1]}
        result = atari_pb.evaluate(name, scale="open", baselines=[], pretrain=seeds, paths={"results": results})
        result.save(FOLDER / "{}-v{}".format(*OPEN) / f"{name}.json")


def measured_encoder_std(methods: list[Runs]) -> EncoderStd:
    """The components of variance for encoders, and for encoders by games, in the units of the IQM."""
    components = []
    for runs in methods:
        assert runs.strata
        scores = winsorised(runs.scores).reshape(runs.strata[0], len(runs.strata[1]), -1)
        (encoders, games, seeds), means = scores.shape, scores.mean(2)
        interaction = means - means.mean(0) - means.mean(1, keepdims=True) + means.mean()
        by_game = (interaction**2).sum() / ((encoders - 1) * (games - 1))
        components.append([means.mean(1).var(ddof=1) - by_game / games, by_game - scores.var(2, ddof=1).mean() / seeds])
    whole, each = np.sqrt(np.mean(components, 0).clip(0))
    return float(whole), float(each)


def called_different(results: Results, name: str, luck: EncoderStd, games_alone: bool = False) -> list[bool]:
    """Each pair of one method's encoders, in each distribution and over all games, or else in each game."""
    cells = [runs for cell, runs in results.and_all_games.runs.items() if cell[3] == name]
    if games_alone:
        whole = results.and_all_games.runs[SCENARIO, ALL_GAMES, "main", name]
        cells = [whole.on(game[None]) for game in np.unique(whole.games)]
    found = []
    for runs in cells:
        masks = [runs.encoders == encoder for encoder in np.unique(runs.encoders)]
        apart = [Runs(runs.scores[mask], runs.encoders[mask], runs.games[mask], luck) for mask in masks]
        found += [Difference(*pair).p_value < LEVEL for pair in combinations(apart, 2)]
    return found


def _iqms(scores: pd.DataFrame) -> Any:
    return scores.groupby("method")["normalized"].apply(lambda each: aggregates(each.to_numpy())[0])


def _agreement(ours: Any, theirs: Any) -> str:
    both = pd.concat([ours, theirs], axis=1).dropna().to_numpy()
    return f"{rank_correlation(*both.T):.2f} over {len(both)} methods"


def describe(results: Results, probes: Path) -> None:
    cells, scores = results.and_all_games.runs, results.scores
    whole = {name: cells[SCENARIO, ALL_GAMES, "main", name] for name in REPEATED}
    print(
        "luck",
        measured_encoder_std(list(whole.values())),
        {name: measured_encoder_std([runs]) for name, runs in whole.items()},
    )
    for name, other in (REPEATED, REPEATED[::-1]):
        print(
            name,
            "by encoder",
            [_iqms(runs).item() for _, runs in scores[scores["method"] == name].groupby("pretrain_seed")],
        )
        lucks = {
            "none": NO_ENCODER_STD,
            "the default": results.methods[name].luck,
            f"{other}'s": measured_encoder_std([whole[other]]),
        }
        for words, luck in lucks.items():
            counts = (called_different(results, name, luck, games_alone) for games_alone in (False, True))
            print(f"  called different, with luck {words}:", *(f"{sum(each)} of {len(each)}" for each in counts))
    paper = published_results().summary.query("scenario == @SCENARIO and variant == 'main'")
    for distribution, rows in paper.groupby("distribution"):
        ours = _iqms(scores[scores["distribution"] == distribution])
        print("with the paper in", distribution, _agreement(ours, rows.set_index("method")["iqm"]))
    games, rng = scores["game"].unique(), stream("halves")
    halves = (scores["game"].isin(rng.permutation(games)[: len(games) // 2]) for _ in range(1000))
    found = [rank_correlation(_iqms(scores[half]).to_numpy(), _iqms(scores[~half]).to_numpy()) for half in halves]
    print("with itself on halves: 5%, median, 95%", np.percentile(found, [5, 50, 95]).round(2))
    if probes.exists():
        means = pd.read_csv(probes).dropna(subset="Game").groupby("Method").mean(numeric_only=True)
        for column in ("Action accuracy", "Reward AUC", "Effective rank"):
            print("with the probes'", column, _agreement(_iqms(scores), means[column]))


if __name__ == "__main__":
    make(folder := Path(sys.argv[1]))
    shipped.cache_clear()
    board = shipped(*OPEN)
    assert board is not None
    describe(board.results(), folder / "tables" / "probes.csv")
