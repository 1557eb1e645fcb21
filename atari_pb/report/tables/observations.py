"""Testing the paper's observations against this study's results."""

import math
from dataclasses import dataclass
from itertools import product

from atari_pb.catalogue.methods import PAPER_METHODS, PAPER_SCENARIOS
from atari_pb.report.drawing.table import Table
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import Results
from atari_pb.report.tables.correlation import scenario_correlations
from atari_pb.report.tables.reproduction import is_comparable, paper_note
from atari_pb.report.versus import has_verdicts, signs
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.differences import Difference
from atari_pb.wording import with_and

RULE = (
    "One IQM beats another by Welch's test at 5%, with Holm's correction. A claim has comparisons where a gain is "
    "expected, and some have others where none is. It is supported if more than half of the first are won and at most "
    "half of the second. It is contradicted if more than half of the first are lost, or more than half of the second "
    "are won. O4 is supported if Pearson's interval lies above 0 in every distribution, and contradicted if it lies "
    "below in any. Anything else cannot be decided, nor can a claim with a comparison missing, without intervals or on "
    "under three games."
)


_ID, _NEAR, _FAR = ("id",), ("near_ood",), ("far_ood",)


def _of_type(*data_types: str) -> tuple[str, ...]:
    return tuple(name for name, method in PAPER_METHODS.items() if method.data_type in data_types)


@dataclass(frozen=True)
class Claim:
    """A claim that each pair's first (variant, method) beats its second in `gains` distributions, not in `no_gains`."""

    text: str
    pairs: list[tuple[tuple[str, str], tuple[str, str]]]
    gains: tuple[str, ...]
    no_gains: tuple[str, ...] = ()


def _methods_over(winners: tuple[str, ...], losers: tuple[str, ...]) -> list[tuple[tuple[str, str], tuple[str, str]]]:
    return [(("main", winner), ("main", loser)) for winner, loser in product(winners, losers)]


def _variant_over(winner: str, loser: str) -> list[tuple[tuple[str, str], tuple[str, str]]]:
    return [((winner, name), (loser, name)) for name in ("curl", "atc", "bc", "cql_d")]


CLAIMS = {
    "O1": Claim(
        "Image and video objectives beat Random everywhere",
        _methods_over(_of_type("image", "video"), ("random",)),
        _ID + _NEAR + _FAR,
    ),
    "O2": Claim(
        "Demonstrations beat images and videos in ID and Near-OOD, not in Far-OOD",
        _methods_over(_of_type("demonstration"), _of_type("image", "video")),
        _ID + _NEAR,
        _FAR,
    ),
    "O3": Claim(
        "Trajectories beat videos and demonstrations in ID, not beyond",
        _methods_over(_of_type("trajectory"), _of_type("video", "demonstration")),
        _ID,
        _NEAR + _FAR,
    ),
    "O6": Claim("Expert data beats mixed data in ID, not beyond", _variant_over("expert", "main"), _ID, _NEAR + _FAR),
    "O7": Claim(
        "More data helps in ID, and not reliably beyond",
        _variant_over("main", "1m") + _variant_over("100m", "main"),
        _ID,
        _NEAR + _FAR,
    ),
    "O8": Claim(
        "The larger model helps in ID and Near-OOD, not clearly in Far-OOD",
        _variant_over("main", "resnet18"),
        _ID + _NEAR,
        _FAR,
    ),
}


def _outcomes(results: Results, claim: Claim, distributions: tuple[str, ...]) -> list[float]:
    """Return each comparison's outcome: 1 if won, -1 if lost, 0 if undecided, NaN if it cannot be tested."""
    differences, unrun = [], []
    for distribution in distributions:
        pairs = [
            [results.runs.get((scenario, distribution, *side)) for side in pair]
            for scenario, pair in product(PAPER_SCENARIOS, claim.pairs)
        ]
        found = [Difference(a, b) for a, b in pairs if a and b]
        differences += found
        unrun += [] if found else [math.nan]
    return signs(differences) + unrun


def _too_few_games(results: Results, distributions: tuple[str, ...]) -> str:
    few = {cell[1] for cell, runs in results.runs.items() if not has_verdicts(cell[1], len(runs.played))}
    names = [DISTRIBUTIONS[name] for name in distributions if name in few]
    return f"there are under three games in {with_and(names)}" if names else ""


def judge(results: Results, claim: Claim) -> tuple[str, str]:
    """Return whether the results support or contradict the claim, or cannot decide it, and the evidence."""
    if few := _too_few_games(results, claim.gains + claim.no_gains):
        return "cannot decide", few
    gains, others = _outcomes(results, claim, claim.gains), _outcomes(results, claim, claim.no_gains)
    if any(map(math.isnan, gains + others)):
        return "cannot decide", "a distribution, a method or an interval is missing"
    evidence = f"{gains.count(1)} won and {gains.count(-1)} lost of {len(gains)} expected gains"
    evidence += f"; {others.count(1)} won of {len(others)} where none is expected" if others else ""
    if 2 * gains.count(-1) > len(gains) or 2 * others.count(1) > len(others):
        return "contradicts", evidence
    return ("supports" if 2 * gains.count(1) > len(gains) else "cannot decide"), evidence


def judge_correlation(results: Results) -> tuple[str, str]:
    if few := _too_few_games(results, _ID + _NEAR + _FAR):
        return "cannot decide", few
    found = list(scenario_correlations(results).values())
    if len(found) < 3 or any(math.isnan(low) for _, _, low, _ in found) or results.summary["iqm_low"].isna().all():
        return "cannot decide", "it needs three seeds, and four methods in both scenarios and every distribution"
    evidence = "r = " + ", ".join(f"{r:.2f} [{low:.2f}, {high:.2f}]" for _, r, low, high in found)
    if any(high < 0 for *_, high in found):
        return "contradicts", evidence
    return ("supports" if all(low > 0 for _, _, low, _ in found) else "cannot decide"), evidence


def observations(results: Results, comparable: bool) -> Table:
    rows = [[name, claim.text, *judge(results, claim)] for name, claim in CLAIMS.items()]
    rows.append(["O4", "Methods that adapt well offline also do online", *judge_correlation(results)])
    if not comparable:
        rows = [[*row[:2], "cannot decide", f"not comparable with the paper; at this scale: {row[3]}"] for row in rows]
    return Table(
        ["Observation", "Claim", "This run", "Evidence"], sorted(rows), f"{RULE} {paper_note(results, comparable)}"
    )


def draw(data: ReportData) -> Table:
    return observations(data.results, is_comparable(data))
