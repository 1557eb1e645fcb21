"""Two tables: all the settings, and the settings that differ from the paper's."""

from atari_pb.config.departures import departures as find_departures
from atari_pb.config.departures import used_settings
from atari_pb.report.drawing.table import Table
from atari_pb.report.report_data import ReportData


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_text, value)) + "]"
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return "none" if value is None else str(value)


def hyperparameters(data: ReportData) -> Table:
    methods = data.study.main.methods
    defaults = {f"method_settings.{each.name}.{key}": value for each in methods for key, value in each.defaults}
    used = used_settings(data.study.settings) | defaults
    return Table(
        ["Setting", "Value"], [[key.removeprefix("method_settings."), _text(used[key])] for key in used], data.note()
    )


def departures(data: ReportData) -> Table:
    study = data.study
    found = find_departures(study.settings) if study.departures is None else study.departures
    rows = [[key, _text(paper), _text(ours)] for key, (paper, ours) in found.items()]
    return Table(["Setting", "The paper's", "This run's"], rows, data.note())
