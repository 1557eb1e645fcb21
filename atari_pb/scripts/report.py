"""Write one part of the report: `scores`, `figure NAME`, `table NAME` or `page`."""

import gc
import sys
from pathlib import Path

from atari_pb.errors import exit_on_user_error
from atari_pb.study.active_settings import settings_from_json
from atari_pb.study.reports import Reports
from atari_pb.study.study import Study


def write(reports: Reports, part: str, name: str = "") -> None:
    folder = reports.study.site.results
    if part == "figure":
        from atari_pb.analysis.figures.style import save as save_figure
        from atari_pb.analysis.make_figures import study_figure

        save_figure(study_figure(name, reports), folder / "figures" / name)
    elif part == "table":
        from atari_pb.analysis.captions import caption
        from atari_pb.analysis.make_tables import study_table
        from atari_pb.analysis.tables.table import save

        save(study_table(name, reports), caption(name), folder / "tables" / name)
    elif part == "scores":
        from atari_pb.analysis.collect import collect
        from atari_pb.analysis.make_tables import write_scores

        write_scores(collect(reports.study, reports.study.runs), folder / "tables")
    else:
        from atari_pb.analysis.page import write_page

        write_page(reports, folder, reports.figures, reports.tables)


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    with exit_on_user_error():
        write(Reports(Study(settings_from_json(Path(sys.argv[1]).read_text()))), *sys.argv[2:])
    gc.freeze()  # and the last collection would only delay the exit


if __name__ == "__main__":
    main()
