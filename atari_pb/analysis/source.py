"""What a figure or a table is drawn from, and drawing it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from atari_pb.analysis.collect import collect
from atari_pb.analysis.findings import RANKING_CAPTION, ranking
from atari_pb.analysis.results import Results
from atari_pb.analysis.stored import Stored
from atari_pb.analysis.tables import table
from atari_pb.files import write_text
from atari_pb.study.arm import Run
from atari_pb.study.outputs import Figure, Output, Selection
from atari_pb.study.reports import Reports
from atari_pb.study.study import Study


@dataclass
class Source:
    reports: Reports
    selection: Selection | None = None
    stored: Stored = field(default_factory=Stored)
    warnings: list[str] = field(default_factory=list)
    """A drawing function adds to them. They reach the terminal and the page."""

    @property
    def study(self) -> Study:
        return self.reports.study

    @cached_property
    def runs(self) -> list[Run]:
        return self.reports.runs(self.selection) if self.selection else []

    @cached_property
    def results(self) -> Results:
        return collect(self.study, self.runs, self.stored)


def draw(output: Output, shown: Source | Results) -> Any:
    """A matplotlib figure or a `Table`. `shown` holds the output's own runs alone."""
    if isinstance(shown, Source) and output.runs and not output.reads_files:
        shown = shown.results
    if not isinstance(output, Figure):
        return resolve_name(output.draw)(shown, **output.options)
    from atari_pb.analysis.figures.style import styled

    with styled():
        return resolve_name(output.draw)(shown, **output.options)


def save(output: Output, drawn: Any, folder: Path) -> None:
    if isinstance(output, Figure):
        from atari_pb.analysis.figures import style

        style.save(drawn, folder / output.part)
    else:
        table.save(drawn, output.caption, folder / output.part)


def write_scores(results: Results, folder: Path) -> None:
    write_text(folder / "tables" / "scores.csv", table.frame_csv(results.scores))
    write_text(folder / "tables" / "summary.csv", table.frame_csv(results.summary.assign(note=results.note)))
    write_text(folder / "tables" / "summary.tex", table.latex_text(ranking(results), RANKING_CAPTION))
