"""Raw scores in tasks without normalisers, and human-normalised scores over all games."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from atari_pb.report.drawing.table import Table
from atari_pb.report.output import MAIN, FigureOutput, Selection, TableOutput

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from atari_pb.report.report_data import ReportData
    from atari_pb.report.results import Results


def _raw(data: ReportData) -> Results:
    from atari_pb.report.collect import collect

    return collect(data.study, data.study.raw_runs, data.stored)


def raw_table(data: ReportData) -> Table:
    from atari_pb.report.other_scores import raw_scores

    table = raw_scores(results := _raw(data))
    return Table(list(table.columns), table.to_numpy().tolist(), results.whole_note)


def raw_figure(data: ReportData) -> Figure:
    from atari_pb.report.drawing.bars import by_task

    return by_task(_raw(data))


def human_table(results: Results) -> Table:
    from atari_pb.report.other_scores import human_normalised

    table = human_normalised(results)
    return Table(list(table.columns), table.to_numpy().tolist(), results.footnote())


_RAW = "Raw scores in tasks without normalisers, beside a random agent's."
_OF_RAW: Any = {"jobs": lambda study: study.jobs_for(study.raw_runs), "when": lambda study: study.raw_runs}
OUTPUTS = [
    FigureOutput("raw_scores", MAIN, raw_figure, _RAW, **_OF_RAW),
    TableOutput("raw_scores", MAIN, raw_table, _RAW, **_OF_RAW),
    TableOutput(
        "human_normalised",
        MAIN,
        human_table,
        "Human-normalised scores over all games, and the games that each encoder saw in pre-training.",
        Selection(),
        when=lambda study: any(each.source == "human" for each in study.normalisers.values()),
    ),
]
