"""Methods against a rival: the differences, and the verdicts on them."""

import math
from collections.abc import Sequence

import pandas as pd

from atari_pb.errors import unknown_name
from atari_pb.report.results import ALL_GAMES, CELL, Results
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.differences import LEVEL, Difference, holm

COLUMNS = [
    *CELL, "versus", "games", "difference", "low", "high", "probability_of_improvement", "probability_low",
    "probability_high", "p_value", "p_corrected", "significant", "verdict", "seeds_needed", "pretrain_seeds_needed",
]  # fmt: skip
RULE = "A difference is significant by Welch's test at 5%, with Holm's correction for the comparisons read with it."


def signs(differences: Sequence[Difference]) -> list[float]:
    """For tests that are read together: 1 where ours is significantly above, -1 below, 0 if open, NaN if untested."""
    return [
        p if math.isnan(p) else math.copysign(p < LEVEL, each.estimate.value)
        for each, p in zip(differences, holm([each.p_value for each in differences]), strict=True)
    ]


def method_named(name: str, results: Results) -> str:
    """The method with that name, or else the one whose name or label it is in another case."""
    if name in results.methods:
        return name
    found = [
        key for key, look in results.methods.items() if str(name).casefold() in (key.casefold(), look.label.casefold())
    ]
    if len(found) != 1:
        raise unknown_name("method", name, found or results.methods)
    return found[0]


def versus(results: Results, methods: Sequence[str], rival: str) -> pd.DataFrame:
    """A row for each of these methods in each distribution and in `all`. A distribution's are read together."""
    runs, rows = results.and_all_games.runs, []
    order = [*DISTRIBUTIONS, ALL_GAMES]
    for panel in sorted((cell[:3] for cell in runs if cell[3] == rival), key=lambda each: order.index(each[1])):
        names = [name for name in methods if name != rival and (*panel, name) in runs]
        found = [Difference(runs[*panel, name], runs[*panel, rival]) for name in names]
        corrected = holm([each.p_value for each in found])
        for name, each, p, sign in zip(names, found, corrected, signs(found), strict=True):
            verdict = {1: "better", -1: "worse", 0: "undecided"}.get(sign, "too few runs")  # type: ignore[call-overload]
            needed = each.seeds_needed() if sign == 0 else (math.nan, math.nan)
            difference = each.estimate.value, *each.estimate.interval()
            tested = each.p_value, p, bool(p < LEVEL), verdict
            rows.append([*panel, name, rival, len(each.games), *difference, *each.improvement(), *tested, *needed])
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seeds_needed": "Int64", "pretrain_seeds_needed": "Int64"})
