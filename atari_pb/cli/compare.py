"""`atari-pb compare`"""

import sys
from argparse import Namespace
from dataclasses import replace
from functools import cache
from pathlib import Path

from atari_pb.analysis.results import Results
from atari_pb.analysis.score_file import find_scenario, read_scores, unequal_coverage
from atari_pb.analysis.tables.table import frame_csv
from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.study.outputs import Selection


def main(options: Namespace) -> None:
    @cache  # each warning is given once
    def warn(message: str) -> None:
        print(f"warning: {message}", file=sys.stderr)

    decimal = {"point": ".", "comma": ",", None: None}[options.decimal]
    results = read_scores(options.file, options.scenario and find_scenario(options.scenario), decimal, warn)
    problems, shared = unequal_coverage(results)
    for problem in problems:
        warn(problem)
    common = results if shared.all() else replace(results, scores=results.scores[shared])
    if common.scores.empty and (options.common_games or options.out):
        raise UserError("No game has a score of every method, so they cannot be compared.")
    if options.common_games:
        results = common
    elif not shared.all():
        warn("These methods were scored on different games, so their rows cannot be compared. Add --common-games.")
    summary = frame_csv(results.summary.sort_values(["scenario", "distribution", "variant", "method"]))
    if options.out:
        _draw(common, options.out)
        write_text(options.out / "summary.csv", summary)
    print(summary, end="")


def _draw(results: Results, folder: Path) -> None:
    from atari_pb.analysis.beside_paper import beside_paper, beside_paper_table
    from atari_pb.analysis.captions import caption
    from atari_pb.analysis.figures import bars, style
    from atari_pb.analysis.tables import table

    if not Selection().of(results.cells()):
        raise UserError("--out draws the main variant, and the file has no such rows.")
    combined = beside_paper(results)
    style.save(bars.by_method(combined), folder / "beside_paper")
    table.save(beside_paper_table(combined), caption("beside_paper"), folder / "beside_paper")
