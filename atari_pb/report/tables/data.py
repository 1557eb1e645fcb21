"""The slices that were trained on, and what was found wrong with them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from atari_pb.files import Header
from atari_pb.report.drawing.table import Table
from atari_pb.report.output import EVERYTHING, SETTINGS, TableOutput
from atari_pb.study.study import Study

if TYPE_CHECKING:
    from atari_pb.report.report_data import ReportData


def _slices(data: ReportData) -> list[Header]:
    """The slices that were used, from the encoders' and runs' own records, which outlast the slices."""
    headers = filter(None, map(data.stored.encoder, data.study.pretrained()))
    groups: list[Iterable[Header]] = [header["slices"] for header in headers]
    groups += [record.slices for record in data.stored.runs(data.study.runs) if record]
    slices = {piece["sha256"]: piece for group in groups for piece in group}
    return sorted(slices.values(), key=lambda piece: (piece["game"], piece["name"]))


def _dataset_warnings(slices: list[Header], datasets: dict[str, str]) -> list[str]:
    """One line for each problem of a data set."""
    groups: dict[tuple[str, str], list[Header]] = defaultdict(list)
    for piece in slices:
        if piece["name"] in datasets:
            groups[datasets[piece["name"]], piece["game"]].append(piece)
    games: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (dataset, game), group in groups.items():
        for warning, count in Counter(warning for piece in group for warning in piece.get("warnings", ())).items():
            games[dataset, warning].append(game + (f" ({count} of {len(group)} slices)" if count < len(group) else ""))
    return [f"Data set {dataset}, {', '.join(named)}: {warning}." for (dataset, warning), named in games.items()]


def draw(data: ReportData) -> Table:
    slices = _slices(data)
    datasets = {job.name: job.extras.dataset for job in data.study.jobs.values() if job.extras.dataset}
    data.warnings += _dataset_warnings(slices, datasets)
    rows = [
        [
            *(piece[key] for key in ("game", "name")),
            datasets.get(piece["name"]),
            piece.get("source", piece["kind"]),
            piece.get("layout", piece.get("stored_as")),
            *(piece.get(key) for key in ("checkpoint", "rows", "episodes", "bytes", "nan_rewards", "rewards")),
            "; ".join(piece.get("warnings", [])),
            piece["sha256"][:16],
        ]
        for piece in slices
    ]
    columns = [
        "Game",
        "Slice",
        "Data set",
        "Source",
        "Layout",
        "Checkpoint",
        "Rows",
        "Episodes ended",
        "Bytes fetched",
        "NaN rewards",
    ]
    layouts = {piece["game"]: piece["layout"] for piece in slices if "layout" in piece}
    return Table([*columns, "Reward timing", "Warnings", "SHA-256"], rows, data.note(layouts))


_CAPTION = "The slices that were trained on."
OUTPUTS = [TableOutput("data", SETTINGS, draw, _CAPTION, EVERYTHING, jobs=Study.pretrained, reads_files=True)]
