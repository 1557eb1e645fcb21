"""Make the results and encoders that come with the package, and say how far they can be trusted.

`python -m benchmarks.leaderboard RESULTS [METHOD ...]` runs whatever that folder lacks, which takes hours from nothing.
"""

import argparse
import shutil
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import atari_pb
from atari_pb.catalogue import ENCODERS
from atari_pb.catalogue.methods import BUILT_IN, PAPER_METHODS
from atari_pb.config.loading import load_settings
from atari_pb.leaderboard.record import Record
from atari_pb.leaderboard.shipped import FOLDER, OPEN, shipped
from atari_pb.report.published import published_results
from atari_pb.report.results import ALL_GAMES, Results
from atari_pb.report.tables.observations import CLAIMS, judge
from atari_pb.report.versus import versus
from atari_pb.seeding import stream
from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.correlation import rank_correlation
from atari_pb.statistics.differences import LEVEL, Difference
from atari_pb.statistics.estimates import NO_ENCODER_STD, EncoderStd, Runs
from atari_pb.study.imports import stored_encoder
from benchmarks import ROOT
from benchmarks.calibration import measured_encoder_std

SCENARIO = "offline_bc"
PRETRAIN_SEEDS = dict.fromkeys(["bc", "random", "episode_contrast"], range(3))  # these measure `report.encoder_luck`
REFERENCE_ROWS = {
    "resnet18.a1_in1k": {"encoder": "timm:resnet18.a1_in1k", "label": "ImageNet ResNet-18"},
    "untrained_resnet18": {"encoder": "timm:resnet18", "arguments": {"pretrained": False}, "label": "Random ResNet-18"},
    "vit_small_patch14_dinov2.lvd142m": {"encoder": "timm:vit_small_patch14_dinov2.lvd142m", "label": "DINOv2-small"},
}


def make(results: Path, name: str) -> None:
    settings: dict[str, Any] = {"pretrain": {"seeds": PRETRAIN_SEEDS.get(name, [0])}, "paths": {"results": results}}
    result = atari_pb.evaluate({name: REFERENCE_ROWS.get(name, name)}, scale="open", baselines=[], **settings)
    result.save(path := FOLDER / "{}-v{}".format(*OPEN) / f"{name}.json")
    if name == "random" or (name in BUILT_IN and BUILT_IN[name].objective):
        for earlier in ENCODERS.glob(f"{name}-*"):
            earlier.unlink()
        shutil.copy(stored_encoder(results, Record.load(path).methods[name].encoders[0]), ENCODERS)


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


def describe_encoders(results: Results) -> None:
    """Print the variance between encoders, for the methods that have several."""
    for name in PRETRAIN_SEEDS:
        runs = results.and_all_games.runs[SCENARIO, ALL_GAMES, "main", name]
        scores = results.scores[results.scores["method"] == name]
        print(name, "by encoder", [_iqms(each).item() for _, each in scores.groupby("pretrain_seed")])
        print("  standard deviations in all games and in each:", measured_encoder_std(runs))
        for words, luck in (("no", NO_ENCODER_STD), ("the default", results.methods[name].luck)):
            counts = (called_different(results, name, luck, games_alone) for games_alone in (False, True))
            print(f"  called different, with {words} variance:", *(f"{sum(each)} of {len(each)}" for each in counts))


def describe_objectives(results: Results) -> None:
    """Print the objectives that beat Random and each control, and the report's verdicts on the paper's O1 to O3."""
    objectives = [name for name in results.methods if name in BUILT_IN and BUILT_IN[name].objective]
    for rival in (name for name, each in BUILT_IN.items() if name == "random" or each.control):
        better = versus(results, objectives, rival).query("distribution == @ALL_GAMES and verdict == 'better'")
        print(f"of {len(objectives)} objectives, significantly above {rival}:", list(better["method"]))
    for name in ("O1", "O2", "O3"):
        print(name, *judge(results, CLAIMS[name]))


def describe_ranking(scores: pd.DataFrame) -> None:
    paper = published_results().summary.query("scenario == @SCENARIO and variant == 'main'")
    for distribution, rows in paper.groupby("distribution"):
        ours = _iqms(scores[scores["distribution"] == distribution])
        print("with the paper in", distribution, _agreement(ours, rows.set_index("method")["iqm"]))
    games, rng = scores["game"].unique(), stream("halves")
    halves = (scores["game"].isin(rng.permutation(games)[: len(games) // 2]) for _ in range(1000))
    found = [rank_correlation(_iqms(scores[half]).to_numpy(), _iqms(scores[~half]).to_numpy()) for half in halves]
    print("with itself on halves: 5%, median, 95%", np.percentile(found, [5, 50, 95]).round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("methods", nargs="*", help="by default, those of the scale")
    options = parser.parse_args()
    for method in options.methods or load_settings(ROOT, {"scale": "open"}).methods:
        make(options.results, method)
    shipped.cache_clear()
    board = shipped(*OPEN)
    assert board is not None
    describe_encoders(board.results())
    describe_objectives(board.results())
    frozen = {*PAPER_METHODS} - {"e2e_cnn"}  # the CNN always leads, which would inflate the correlations
    describe_ranking(board.scores().loc[lambda scores: scores["method"].isin(frozen)])
