"""A table of the slices (files of transitions) used in training."""

from atari_pb.report.drawing.table import Table
from atari_pb.report.report_data import ReportData


def draw(data: ReportData) -> Table:
    slices = data.stored.slices(data.study)
    datasets = {job.name: job.extras.dataset for job in data.study.jobs.values() if job.extras.dataset}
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
    columns = ["Game", "Slice", "Data set", "Source", "Layout"]
    columns += ["Checkpoint", "Rows", "Episodes ended", "Bytes fetched", "NaN rewards"]
    layouts = {piece["game"]: piece["layout"] for piece in slices if "layout" in piece}
    return Table([*columns, "Reward timing", "Warnings", "SHA-256"], rows, data.note(layouts))
