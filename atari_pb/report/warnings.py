"""Collecting the jobs' warnings about encoders and data, to show them with the ranking."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from atari_pb.files import Header
from atari_pb.report.stored import Stored
from atari_pb.study.study import Study
from atari_pb.user_code.behaviour import Behaviour
from atari_pb.wording import listed


def _dataset_warnings(slices: list[Header], datasets: dict[str, str]) -> list[str]:
    """Return one line per data set and warning, naming the affected games."""
    groups: dict[tuple[str, str], list[Header]] = defaultdict(list)
    for piece in slices:
        if piece["name"] in datasets:
            groups[datasets[piece["name"]], piece["game"]].append(piece)
    games: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (dataset, game), group in groups.items():
        for warning, count in Counter(warning for piece in group for warning in piece.get("warnings", ())).items():
            games[dataset, warning].append(game + (f" ({count} of {len(group)} slices)" if count < len(group) else ""))
    return [f"Data set {dataset}, {', '.join(named)}: {warning}." for (dataset, warning), named in games.items()]


def _rom_warnings(study: Study) -> list[str]:
    tasks = dict.fromkeys(run.task for run in study.runs if "slices" in run.job.inputs or run.seen_in_pretraining)
    games = [task.game for task in tasks if study.data.has_other_rom(task)]
    problem = (
        "DQN Replay was recorded on another ROM than is played here, with another picture, which lowers the score. "
        "Set emulator.roms (docs/data.md), or use open data."
    )
    return [f"{listed(games)}: {problem}"] if games else []


def _training_warnings(history: list[Header]) -> Iterator[str]:
    """Warn of a pre-training that failed, given the measurements that it made along the way."""
    if history and history[-1].get("collapsed"):
        yield "its features collapsed in pre-training. Try a lower lr"
    elif history[1:] and math.isclose(*(each["effective_rank"] for each in history[-2:]), rel_tol=1e-6):
        yield "its features stopped changing in pre-training, as when ReLUs die. Try a lower lr"


def study_warnings(study: Study, stored: Stored) -> list[str]:
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for _, method, _, encoder in study.encoders:
        if encoder.rule == "pretrain" and (header := stored.encoder(encoder)):
            for warning in _training_warnings(header.get("history", [])):
                labels[warning][method.label] = None
        imported = encoder.inputs.get("start", [encoder])[0]
        if imported.rule == "import_encoder" and (header := stored.encoder(imported)):
            record = imported.extras.behaviour
            recorded = Behaviour.load(record).warnings if record and record.exists() else ()
            for warning in header.get("warnings", recorded):
                labels[warning][method.label] = None
    datasets = {job.name: job.extras.dataset for job in study.jobs.values() if job.extras.dataset}
    of_data = _dataset_warnings(stored.slices(study), datasets) if datasets else []
    of_encoders = [f"{listed([*names], 6, 'methods')}: {warning}." for warning, names in labels.items()]
    return [*_rom_warnings(study), *of_encoders, *of_data]
