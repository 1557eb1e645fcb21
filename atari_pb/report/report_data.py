"""The inputs of figures and tables, and the functions that draw and save them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from atari_pb.files import write_text
from atari_pb.report.collect import collect
from atari_pb.report.drawing import table
from atari_pb.report.findings import RANKING_CAPTION, ranking
from atari_pb.report.notes import study_note
from atari_pb.report.output import FigureOutput, Output, Selection
from atari_pb.report.results import Results
from atari_pb.report.stored import Stored
from atari_pb.statistics.aggregates import rliable_aggregates
from atari_pb.study.arm import Run
from atari_pb.study.study import Study


@dataclass
class ReportData:
    study: Study
    selection: Selection | None = None
    stored: Stored = field(default_factory=Stored)
    warnings: list[str] = field(default_factory=list)
    """Warnings that drawing functions append. They are shown in the terminal and on the page."""

    @cached_property
    def runs(self) -> list[Run]:
        return self.selection.runs_in(self.study) if self.selection else []

    @cached_property
    def results(self) -> Results:
        return replace(collect(self.study, self.runs, self.stored), point_estimates=rliable_aggregates)

    def raw_results(self) -> Results:
        """The results in the tasks without normalisers."""
        return collect(self.study, self.study.raw_runs, self.stored)

    def note(self, layouts: Mapping[str, str] | None = None) -> str:
        """The note under a figure or a table that shows no scores."""
        return study_note(self.study, (), layouts)

    def held_scores(self) -> dict[tuple[str, str], float]:
        """The best mean score of a constant-action policy, by distribution and game."""
        return {(task.distribution, task.game): self.stored.score(job) for task, job in self.study.held_actions.items()}


def draw(output: Output, shown: ReportData | Results) -> Any:
    """Draw an output as a Matplotlib figure or a `Table`. `shown` must hold only the output's own runs."""
    if isinstance(shown, ReportData) and output.runs and not output.reads_files:
        shown = shown.results
    if isinstance(shown, Results) and output.is_the_papers:
        shown = replace(shown, bootstrap=True)
    if not isinstance(output, FigureOutput):
        return output.draw(shown)
    from atari_pb.report.drawing.style import styled

    with styled():
        return output.draw(shown)


def save(output: Output, drawn: Any, folder: Path, stem: str | None = None) -> None:
    if isinstance(output, FigureOutput):
        from atari_pb.report.drawing import style

        style.save(drawn, output.caption, folder / (stem or output.part))
    else:
        table.save(drawn, output.caption, folder / (stem or output.part))


def write_scores(results: Results, folder: Path) -> None:
    write_text(folder / "tables" / "scores.csv", table.frame_csv(results.scores))
    write_text(folder / "tables" / "summary.csv", table.frame_csv(results.summary.assign(note=results.whole_note)))
    write_text(folder / "tables" / "summary.tex", table.latex_text(ranking(results), RANKING_CAPTION, "summary"))
