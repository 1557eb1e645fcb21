"""`atari-pb report`"""

import shutil
from argparse import Namespace
from pathlib import Path

from atari_pb.analysis.captions import caption
from atari_pb.analysis.collect import collect
from atari_pb.analysis.figures import style
from atari_pb.analysis.make_figures import study_figure
from atari_pb.analysis.make_tables import study_table, write_scores
from atari_pb.analysis.page import write_page
from atari_pb.analysis.tables import table
from atari_pb.cli.config_flags import overrides_from, settings_from
from atari_pb.progress import log
from atari_pb.study.active_settings import FILE_NAME, settings_from_json
from atari_pb.study.reports import Reports
from atari_pb.study.study import Study


def main(options: Namespace) -> None:
    """With no settings but `paths` given, it reports on the study that the workflow last started there."""
    settings = settings_from(options)
    started: Path = settings.paths.results.expanduser() / FILE_NAME
    if started.exists() and set(overrides_from(options)) <= {"paths"}:
        settings = settings_from_json(started.read_text()).model_copy(update={"paths": settings.paths})
    reports = Reports(Study(settings))
    folder = reports.path("partial")
    for part in ("figures", "tables"):
        shutil.rmtree(folder / part, ignore_errors=True)
    results = collect(reports.study, reports.study.runs)
    write_scores(results, folder / "tables")
    # Figures of scores mark what is missing. Those of frames wait for all their files.
    figures = [
        name
        for name, jobs in reports.figures.items()
        if name in reports.figure_selections or all(job.path.exists() for job in jobs)
    ]
    for name in figures:
        log(f"drawing {name}")
        style.save(study_figure(name, reports), folder / "figures" / name)
    for name in reports.tables:
        table.save(study_table(name, reports), caption(name), folder / "tables" / name)
    write_page(reports, folder, figures, reports.tables)
    finished = results.scores["normalized"].notna().sum()
    print(
        f"{finished:,} of {len(results.scores):,} runs at scale {settings.scale} have a score: {folder / 'report.html'}"
    )
    if waiting := [name for name in reports.figures if name not in figures]:
        print(f"Not drawn, because files are missing: {', '.join(waiting)}")
