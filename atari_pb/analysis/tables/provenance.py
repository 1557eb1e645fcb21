"""Tables of what was run: the data, the pre-training, the settings and the cost."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from atari_pb.analysis.collect import stored
from atari_pb.analysis.notes import study_note
from atari_pb.analysis.tables.table import Table
from atari_pb.files import read_json, read_tensor_header
from atari_pb.study.departures import departures as find_departures
from atari_pb.study.departures import protocol_of
from atari_pb.study.jobs import TRAINING_RULES, Job, side_path
from atari_pb.study.reports import Reports


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_text, value)) + "]"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _trained(reports: Reports) -> list[tuple[list[Any], dict[str, Any] | None]]:
    return [
        ([variant, method.name, seed, job.name], read_tensor_header(job.path) if job.path.exists() else None)
        for variant, method, seed, job in reports.encoders
        if job.rule == "pretrain"
    ]


def _slices(reports: Reports) -> list[dict[str, Any]]:
    """From the encoders' and runs' own records, which outlast the slices."""
    records = [header for _, header in _trained(reports)] + [stored(run.job) for run in reports.study.runs]
    slices = {piece["sha256"]: piece for record in records for piece in (record or {}).get("slices", [])}
    return sorted(slices.values(), key=lambda piece: (piece["game"], piece["name"]))


def note_of(reports: Reports) -> str:
    return study_note(
        reports.study, (), {piece["game"]: piece["layout"] for piece in _slices(reports) if "layout" in piece}
    )


def data(reports: Reports) -> Table:
    rows = [
        [
            *(piece[key] for key in ("game", "name")),
            piece.get("source", piece["kind"]),
            *(
                piece.get(key)
                for key in ("layout", "checkpoint", "rows", "episodes", "bytes", "nan_rewards", "rewards")
            ),
            "; ".join(piece.get("warnings", [])),
            piece["sha256"][:16],
        ]
        for piece in _slices(reports)
    ]
    columns = [
        "Game",
        "Slice",
        "Source",
        "Layout",
        "Checkpoint",
        "Rows",
        "Episodes ended",
        "Bytes fetched",
        "NaN rewards",
    ]
    return Table([*columns, "Reward timing", "Warnings", "SHA-256"], rows, note_of(reports))


def pretraining(reports: Reports) -> Table:
    rows = []
    for names, header in _trained(reports):
        last = header["history"][-1] if header else {}
        remark = "missing" if not header else "collapsed" if last["collapsed"] else ""
        rows.append([*names, *(last.get(key) for key in ("step", "held_out_loss", "effective_rank")), remark])
    columns = ["Variant", "Method", "Seed", "Encoder", "Steps", "Held-out loss", "Effective rank", "Warning"]
    return Table(columns, rows, note_of(reports))


def hyperparameters(reports: Reports) -> Table:
    rows = [
        [key.removeprefix("method_settings."), _text(value)]
        for key, value in protocol_of(reports.study.settings).items()
    ]
    return Table(["Setting", "Value"], rows, study_note(reports.study))


def departures(reports: Reports) -> Table:
    rows = [[key, _text(paper), _text(ours)] for key, (paper, ours) in find_departures(reports.study.settings).items()]
    return Table(["Setting", "The paper's", "This run's"], rows, study_note(reports.study))


def compute(reports: Reports) -> Table:
    """Every attempt that ended by itself or by SIGTERM is counted, once per process."""
    jobs: dict[Job, None] = {}
    waiting = list(reports.everything)
    while waiting:
        if (job := waiting.pop()) not in jobs:
            jobs[job] = None
            waiting += job.parents()
    counts: dict[tuple[str, str], set[Job]] = defaultdict(set)
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for job in jobs:
        record = Path(f"{side_path(reports.study.site, job.path, 'costs')}.jsonl")
        if record.exists():
            for attempt in map(json.loads, record.read_text().splitlines()):
                counts[job.rule, attempt["device"]].add(job)
                seconds[job.rule, attempt["device"]] += attempt["seconds"]
        elif job.rule in TRAINING_RULES:
            counts[job.rule, "no record here"].add(job)
    rows = [[*key, len(counts[key]), seconds[key] / 3600 if key in seconds else None] for key in sorted(counts)]
    return Table(["Stage", "Device", "Jobs", "Hours"], rows, study_note(reports.study))


def probes(reports: Reports) -> Table:
    keys = ("action_accuracy", "action_trivial", "reward_auc", "reward_trivial", "effective_rank")
    rows = [
        [method.name, game, *(figures[key] for key in keys)]
        for method, job in reports.probes
        for game, figures in read_json(job.path)["games"].items()
    ]
    columns = ["Method", "Game", "Action accuracy", "Commonest action", "Reward AUC", "Trivial AUC", "Effective rank"]
    return Table(columns, sorted(rows, key=lambda row: row[1]), study_note(reports.study))
