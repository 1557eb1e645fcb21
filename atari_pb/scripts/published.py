"""Redraw the figures and tables from the paper's printed numbers."""

import sys
from pathlib import Path

from atari_pb.analysis.published import published_results
from atari_pb.analysis.source import draw, save, write_scores
from atari_pb.errors import exit_on_user_error
from atari_pb.study.contents import PUBLISHED


def main() -> None:
    folder, results = Path(sys.argv[1]), published_results()
    with exit_on_user_error():
        write_scores(results, folder)
        for output in PUBLISHED:
            assert output.runs, "only scores are printed"
            save(output, draw(output, results.select(output.runs)), folder)


if __name__ == "__main__":
    main()
