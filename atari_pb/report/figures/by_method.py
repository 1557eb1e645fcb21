"""A bar for each method: beside the paper's methods, or in the tasks without normalisers."""

from matplotlib.figure import Figure

from atari_pb.report.beside_paper import beside_paper
from atari_pb.report.drawing.bars import by_method, by_task
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import Results


def beside_the_paper(ours: Results) -> Figure:
    return by_method(beside_paper(ours))


def raw_scores(data: ReportData) -> Figure:
    return by_task(data.raw_results())
