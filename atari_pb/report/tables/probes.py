"""The table of linear probes, which only the Snakemake target `probes` makes."""

from atari_pb.report.drawing.table import Table
from atari_pb.report.report_data import ReportData


def draw(data: ReportData) -> Table:
    keys = ("action_accuracy", "action_trivial", "reward_auc", "reward_trivial", "effective_rank")
    rows = [
        [method.name, game, *(metrics[key] for key in keys)]
        for method, job in data.study.probes
        for game, metrics in data.stored.probe(job)["games"].items()
    ]
    columns = ["Method", "Game", "Action accuracy", "Commonest action", "Reward AUC", "Trivial AUC", "Effective rank"]
    return Table(columns, sorted(rows, key=lambda row: row[1]), data.note())
