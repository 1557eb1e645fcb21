"""The paper's printed numbers, as `Results`."""

import pandas as pd

from atari_pb.catalogue import PUBLISHED
from atari_pb.catalogue.methods import PAPER_METHODS
from atari_pb.report.results import CELL, SCORE_COLUMNS, PlotStyle, Results
from atari_pb.statistics.aggregates import normalise
from atari_pb.suites.atari.games import GAMES

_VARIANTS = {
    "main": {"size": "10M", "model": "ResNet-50"},
    "1m": {"size": "1M"},
    "100m": {"size": "100M"},
    "resnet18": {"model": "ResNet-18, half width"},
}


def paper_normalisers() -> dict[tuple[str, str], tuple[float, float, str]]:
    return {
        (game.distribution, name): (game.random_score, game.reference_score, "paper") for name, game in GAMES.items()
    }


def published_results() -> Results:
    scores = pd.read_csv(PUBLISHED / "scores.csv")
    scores["normalized"] = [
        normalise(score, GAMES[game].random_score, GAMES[game].reference_score)
        for game, score in zip(scores["game"], scores["score"], strict=True)
    ]
    return Results(
        scores=scores.reindex(columns=SCORE_COLUMNS),
        methods={name: PlotStyle(method.label, method.data_type) for name, method in PAPER_METHODS.items()},
        note=(
            "The paper's numbers (Kim et al., ICML 2024), not a run of this code. It prints means over three seeds "
            "and no single seeds, so there are no intervals."
        ),
        normalisers=paper_normalisers(),
        variants=_VARIANTS,
        printed=pd.read_csv(PUBLISHED / "summary.csv")[[*CELL, "iqm", "optimality_gap"]],
    )
