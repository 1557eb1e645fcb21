"""`atari-pb compare`: normalise and aggregate a file of raw scores."""

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from atari_pb.cli import COLUMN_ROLES
from atari_pb.compare.normalising import find_normalisers, read_scores
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.compare.runs import find_scenario
from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.progress import log
from atari_pb.report.contents import OUTPUTS
from atari_pb.report.drawing.table import frame_csv
from atari_pb.report.output import Selection
from atari_pb.report.report_data import draw, save
from atari_pb.report.results import CELL, Results
from atari_pb.report.versus import NO_VERDICT, method_named, versus

_MOST_NAMED, _MANY_RUNS = 10, 30_000


def main(options: Namespace) -> None:
    @cache  # each warning is given once
    def warn(message: str) -> None:
        print(f"warning: {message}", file=sys.stderr)

    request = ReadOptions(
        options.file,
        warn,
        scenario=options.scenario and find_scenario(options.scenario),
        decimal={"point": ".", "comma": ",", None: None}[options.decimal],
        columns={role: name for role in COLUMN_ROLES if (name := getattr(options, f"{role}_column"))},
        split_by=options.split_by,
        ignored=options.ignore_column,
        normalised=options.normalise_by == "none",
    )
    normalisers = find_normalisers(options.normalise_by or "paper", request)
    results = replace(read_scores(request, normalisers), bootstrap=options.bootstrap)
    print(f"read {options.file}: {'; '.join(request.understood)}.", file=sys.stderr)
    shared = _in_common_games(results.scores, warn)
    common = results if shared.all() else replace(results, scores=results.scores[shared])
    if common.scores.empty and (options.common_games or options.out):
        raise UserError("No game has a score of every method, so they cannot be compared.")
    if options.common_games:
        results = common
    elif not (shared.all() or options.versus):
        warn("These methods were scored on different games, so their rows cannot be compared. Add --common-games.")
    if options.bootstrap and len(results.scores) > _MANY_RUNS:
        log(f"resampling {len(results.scores):,} runs {results.reps:,} times")
    summary = frame_csv((results.with_all_games() if options.normalise_by else results.summary).sort_values(CELL))
    printed = frame_csv(_versus(results, options.versus)) if options.versus else summary
    if options.out:
        if options.versus:
            write_text(options.out / "versus.csv", printed)
        if request.unlike_the_papers:
            warn("Runs on other data or cut episodes are not ranked beside the paper's, so --out draws nothing.")
        elif normalisers.source == "paper":
            _draw(common, options.out)
        else:
            warn("The paper's methods are on its own normalisers, so --out writes summary.csv and draws nothing.")
        write_text(options.out / "summary.csv", summary)
    encoding = sys.stdout.encoding or "utf-8"  # a name may have letters that the terminal lacks
    print(printed.encode(encoding, "backslashreplace").decode(encoding), end="")


def _versus(results: Results, name: str) -> pd.DataFrame:
    rival = method_named(name, results)
    if len(results.methods) < 2:
        raise UserError(f"{rival} is the only method, so there is nothing to test against it.")
    table = versus(results, list(results.methods), rival)
    if (table["verdict"] == "too few games").any():
        print(NO_VERDICT, file=sys.stderr)
    return table


def _in_common_games(scores: pd.DataFrame, warn: Callable[[str], None]) -> pd.Series:
    """Mark the scores of games that all methods of a scenario have, and warn about missing games."""
    problems, shared = [], pd.Series(True, scores.index)
    for (scenario, variant), group in scores.groupby(["scenario", "variant"], sort=False):
        place = f"{scenario}" + (f", {variant}" if variant != "main" else "")
        shared[group.index] = group.groupby("game")["method"].transform("nunique") == group["method"].nunique()
        seeds, games = group.groupby(["method", "game"], sort=False).size(), set(group["game"])
        spans = seeds.groupby("method", sort=False).size()
        for method in spans.index[spans < len(games)][: _MOST_NAMED + 1]:
            lacking = listed(sorted(games - set(group["game"][group["method"] == method])), 20).replace("'", "")
            problems.append(f"{method} ({place}) has no score in {lacking}, as other methods have.")
    for problem in problems[:_MOST_NAMED]:
        warn(problem)
    if problems[_MOST_NAMED:]:
        warn("More methods lack games; see the column `games`.")
    return shared


def _draw(results: Results, folder: Path) -> None:
    if not Selection().of(results.cells()):
        raise UserError("--out draws the main variant, and the file has no such rows.")
    for output in (each for each in OUTPUTS if each.name == "beside_paper"):
        save(output, draw(output, results), folder, output.name)
