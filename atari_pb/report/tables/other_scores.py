"""Raw scores in tasks without normalisers, and human-normalised scores over all games."""

from atari_pb.report.drawing.table import Table
from atari_pb.report.other_scores import human_normalised, raw_scores
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import Results


def raw_table(data: ReportData) -> Table:
    table = raw_scores(results := data.raw_results())
    return Table(list(table.columns), table.to_numpy().tolist(), results.whole_note)


def human_table(results: Results) -> Table:
    table = human_normalised(results)
    return Table(list(table.columns), table.to_numpy().tolist(), results.footnote())
