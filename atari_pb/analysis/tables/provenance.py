"""Tables of what was run: the data, the pre-training, the settings and the cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from pydantic import BaseModel, ValidationError

from atari_pb.analysis.notes import study_note
from atari_pb.analysis.source import Source
from atari_pb.analysis.tables.table import Table
from atari_pb.files import Header
from atari_pb.study.active_settings import damaged
from atari_pb.study.data_jobs import Task
from atari_pb.study.departures import departures as find_departures
from atari_pb.study.departures import protocol_of
from atari_pb.study.jobs import TRAINING_RULES, Job

_OTHER_DATA, _UNRECORDED = "measured on other held-out data", "held-out data unrecorded"
_REMEDIES = {
    _OTHER_DATA: "Where the held-out data has changed since pre-training, the loss and the rank are left empty. To get "
    "them, put pretrain.held_out back, or delete that encoder's file so that it is trained again.",
    _UNRECORDED: "An older release did not record the held-out data, which may not be today's pretrain.held_out.",
}


class _Attempt(BaseModel):
    seconds: float
    device: str


def _text(value: object) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_text, value)) + "]"
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return "none" if value is None else str(value)


def _slices(source: Source) -> list[Header]:
    """From the encoders' and runs' own records, which outlast the slices."""
    headers = filter(None, map(source.stored.encoder, source.reports.pretrained()))
    groups: list[Iterable[Header]] = [header["slices"] for header in headers]
    groups += [record.slices for record in source.stored.runs(source.study.runs) if record]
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
            games[dataset, warning].append(game + f" ({count} of {len(group)} slices)" * (count < len(group)))
    return [f"Data set {dataset}, {', '.join(named)}: {warning}." for (dataset, warning), named in games.items()]


def data(source: Source) -> Table:
    slices = _slices(source)
    datasets = {job.name: job.extras.dataset for job in source.study.jobs.values() if job.extras.dataset}
    source.warnings += _dataset_warnings(slices, datasets)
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
    return Table([*columns, "Reward timing", "Warnings", "SHA-256"], rows, study_note(source.study, (), layouts))


def _held_out_remark(job: Job, header: Header) -> str:
    """An encoder's name leaves the held-out data out, as its weights do not depend on that."""
    if "held_out" not in header:
        return _UNRECORDED
    same = [piece["name"] for piece in header["held_out"]] == [piece.name for piece in job.inputs["held_out"]]
    return "" if same else _OTHER_DATA


def pretraining(source: Source) -> Table:
    rows, remedies = [], {}
    for variant, method, seed, job in source.reports.encoders:
        if job.rule != "pretrain":
            continue
        header = source.stored.encoder(job)
        last, remark = (header["history"][-1], _held_out_remark(job, header)) if header else ({}, "missing")
        measured = [None if remark == _OTHER_DATA else last.get(key) for key in ("held_out_loss", "effective_rank")]
        warning = "; ".join(filter(None, ["collapsed" if last.get("collapsed") else "", remark]))
        data = source.study.arms[variant].pretraining
        origins = dict.fromkeys(
            source.study.data.origin(Task(game), data.dataset(method)) for game in data.games_of(method)
        )
        trained_on = [", ".join(origins), data.rows(method)]
        rows.append([variant, method.name, seed, job.name, *trained_on, last.get("step"), *measured, warning])
        remedies[remark] = _REMEDIES.get(remark, "")
    columns = [
        "Variant",
        "Method",
        "Seed",
        "Encoder",
        "Data",
        "Rows",
        "Steps",
        "Held-out loss",
        "Effective rank",
        "Warning",
    ]
    note = study_note(source.study, (), source.stored.layouts(source.reports.pretrained()))
    return Table(columns, rows, " ".join([*remedies.values(), note]))


def hyperparameters(source: Source) -> Table:
    rows = [
        [key.removeprefix("method_settings."), _text(value)]
        for key, value in protocol_of(source.study.settings).items()
    ]
    return Table(["Setting", "Value"], rows, study_note(source.study))


def departures(source: Source) -> Table:
    study = source.study
    found = find_departures(study.settings) if study.departures is None else study.departures
    rows = [[key, _text(paper), _text(ours)] for key, (paper, ours) in found.items()]
    return Table(["Setting", "The paper's", "This run's"], rows, study_note(source.study))


def compute(source: Source) -> Table:
    """Every attempt that ended by itself or by SIGTERM is counted, once per process."""
    counts: dict[tuple[str, str], set[Job]] = defaultdict(set)
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for job, record in source.reports.costs.items():
        try:
            attempts = [_Attempt.model_validate_json(line) for line in record.read_bytes().splitlines()]
        except FileNotFoundError:
            attempts = []
        except (OSError, ValidationError):
            source.warnings.append(f"{damaged(record, 'its time is not counted')} It can be deleted.")
            attempts = []
        for attempt in attempts:
            counts[job.rule, attempt.device].add(job)
            seconds[job.rule, attempt.device] += attempt.seconds
        if not attempts and job.rule in TRAINING_RULES:
            counts[job.rule, "no record here"].add(job)
    rows = [[*key, len(counts[key]), seconds[key] / 3600 if key in seconds else None] for key in sorted(counts)]
    return Table(["Stage", "Device", "Jobs", "Hours"], rows, " ".join([*source.warnings, study_note(source.study)]))


def probes(source: Source) -> Table:
    keys = ("action_accuracy", "action_trivial", "reward_auc", "reward_trivial", "effective_rank")
    rows = [
        [method.name, game, *(metrics[key] for key in keys)]
        for method, job in source.reports.probes
        for game, metrics in source.stored.probe(job)["games"].items()
    ]
    columns = ["Method", "Game", "Action accuracy", "Commonest action", "Reward AUC", "Trivial AUC", "Effective rank"]
    return Table(columns, sorted(rows, key=lambda row: row[1]), study_note(source.study))
