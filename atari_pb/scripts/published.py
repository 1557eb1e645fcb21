"""Redraw the figures and tables from the paper's printed numbers."""

import sys
from pathlib import Path

from atari_pb.analysis.captions import caption
from atari_pb.analysis.figures.style import save as save_figure
from atari_pb.analysis.make_figures import score_figure
from atari_pb.analysis.make_tables import score_table, write_scores
from atari_pb.analysis.published import published_results
from atari_pb.analysis.tables.table import save as save_table
from atari_pb.errors import exit_on_user_error
from atari_pb.study.outputs import PUBLISHED_FIGURES, PUBLISHED_TABLES, SCORE_FIGURES, SCORE_TABLES


def main() -> None:
    folder, results = Path(sys.argv[1]), published_results()
    with exit_on_user_error():
        write_scores(results, folder / "tables")
        for name in PUBLISHED_TABLES:
            save_table(score_table(name, results.select(SCORE_TABLES[name])), caption(name), folder / "tables" / name)
        for name in PUBLISHED_FIGURES:
            selection = SCORE_FIGURES[name]
            save_figure(score_figure(name, results.select(selection), selection), folder / "figures" / name)


if __name__ == "__main__":
    main()
