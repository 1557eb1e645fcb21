"""Comparing methods with a rival method: the differences in IQM, and their significance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from atari_pb.errors import unknown_name
from atari_pb.report.marks import OWN_SETTINGS, SAW_OOD
from atari_pb.report.results import ALL_GAMES, CELL, Results
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.differences import LEVEL, Difference, holm
from atari_pb.statistics.estimates import NO_ENCODER_STD, Runs
from atari_pb.wording import listed

COLUMNS = [
    *CELL, "versus", "games", "difference", "low", "high", "probability_of_improvement", "probability_low",
    "probability_high", "p_value", "p_corrected", "significant", "verdict", "seeds_needed", "pretrain_seeds_needed",
]  # fmt: skip
FEWEST_GAMES = 3
NO_VERDICT = "A distribution of under three games gets scores and no verdict, since so few are not representative."
RULE = "A difference is significant by Welch's test at 5%, with Holm's correction for multiple comparisons."
_STANDINGS = {1: "significantly above", -1: "significantly below", 0: "not told apart from"}


def has_verdicts(distribution: str, games: int) -> bool:
    """Whether there are enough games for a test. One is enough for `all`, which claims nothing about other games."""
    return distribution == ALL_GAMES or games >= FEWEST_GAMES


def _signs(differences: Sequence[Difference], corrected: np.ndarray) -> list[float]:
    pairs = zip(differences, corrected, strict=True)
    return [p if math.isnan(p) else math.copysign(p < LEVEL, each.estimate.value) for each, p in pairs]


def signs(differences: Sequence[Difference]) -> list[float]:
    """Test with Holm's correction: 1 if ours is significantly above, -1 if below, 0 if undecided, NaN if untested."""
    return _signs(differences, holm([each.p_value for each in differences]))


def method_named(name: str, results: Results) -> str:
    """Find a method by its exact name, or else by its name or label, ignoring case."""
    if name in results.methods:
        return name
    wanted, marks = str(name).casefold(), OWN_SETTINGS + SAW_OOD
    found = [
        key
        for key, style in results.methods.items()
        if wanted.rstrip(marks) in (key.casefold(), style.label.casefold().rstrip(marks))
    ]
    if len(found) != 1:
        raise unknown_name("method", name, found or results.methods)
    return found[0]


def _difference(results: Results, ours: Runs, theirs: Runs, names: set[str]) -> Difference:
    """Compare two methods. Assume no encoder variance if one is a fine-tuning method using the other's encoders."""
    same = any(results.methods[name].rival in names for name in names)
    return Difference(*(replace(each, luck=NO_ENCODER_STD) if same else each for each in (ours, theirs)))


def versus(results: Results, methods: Sequence[str], rival: str) -> pd.DataFrame:
    """Compare each method with `rival` in each distribution and in `all`. Holm's correction is across methods."""
    runs, rows = results.and_all_games.runs, []
    order = [*DISTRIBUTIONS, ALL_GAMES]
    for panel in sorted((cell[:3] for cell in runs if cell[3] == rival), key=lambda each: order.index(each[1])):
        names = [name for name in methods if name != rival and (*panel, name) in runs]
        found = [_difference(results, runs[*panel, name], runs[*panel, rival], {name, rival}) for name in names]
        alone = [each.p_value if has_verdicts(panel[1], len(each.games)) else math.nan for each in found]
        corrected = holm(alone)
        for name, each, p_value, p, sign in zip(names, found, alone, corrected, _signs(found, corrected), strict=True):
            lacking = "too few runs" if math.isnan(each.p_value) else "too few games"
            verdict = {1.0: "better", -1.0: "worse", 0.0: "undecided"}.get(sign, lacking)
            needed = each.seeds_needed() if sign == 0 else (math.nan, math.nan)
            difference = each.estimate.value, *each.estimate.interval()
            tested = p_value, p, bool(p < LEVEL), verdict
            rows.append([*panel, name, rival, len(each.games), *difference, *each.improvement(), *tested, *needed])
    return pd.DataFrame(rows, columns=COLUMNS).astype({"seeds_needed": "Int64", "pretrain_seeds_needed": "Int64"})


def standings(results: Results, names: Sequence[str]) -> Iterator[str]:
    """Yield a sentence per method in `names` and scenario, which compares it with every other method over all games.

    Holm's correction is across all the pairs in a scenario's sentences, so that two sentences never disagree.
    """
    runs, styles = results.and_all_games.runs, results.methods
    for panel in dict.fromkeys(cell[:3] for cell in runs if cell[1] == ALL_GAMES):
        ran = {name: runs[*panel, name] for name in styles if (*panel, name) in runs}
        judged = [name for name in names if name in ran]
        pairs = [(name, other) for i, name in enumerate(judged) for other in ran if other not in judged[: i + 1]]
        found = signs([_difference(results, ran[name], ran[other], {name, other}) for name, other in pairs])
        sign = dict(zip(pairs, found, strict=True))
        sign |= {(other, name): -each for (name, other), each in sign.items()}
        for name in judged:
            if parts := "; ".join(
                f"{words} {listed(labels, 14, 'methods')}"
                for wanted, words in _STANDINGS.items()
                if (labels := [styles[other].label for other in ran if sign.get((name, other)) == wanted])
            ):
                yield f"Over all games in {SCENARIOS[panel[0]].label}, {styles[name].label} is {parts}."


def against_cloning(results: Results) -> Iterator[str]:
    """Yield a sentence per fine-tuning method that compares it with behavioural cloning on the same encoder."""
    for rival, style in results.methods.items():
        if names := [name for name, each in results.methods.items() if each.rival == rival]:
            for row in versus(results, names, rival).query(f"distribution == '{ALL_GAMES}'").to_dict("records"):
                interval = f" (95% interval {row['low']:+.3f} to {row['high']:+.3f})" if pd.notna(row["low"]) else ""
                yield (
                    f"{results.methods[row['method']].label} against behavioural cloning on the same encoder "
                    f"({style.label}): {row['verdict']}, with a difference of {row['difference']:+.3f}{interval}."
                )
