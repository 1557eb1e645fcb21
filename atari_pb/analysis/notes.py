"""The note under every figure and table: the scale, the data, and what departs from the paper."""

from collections.abc import Iterable, Mapping, Sequence

from atari_pb.analysis.game_choice import choice_note
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.study.data_jobs import Task
from atari_pb.study.departures import departures
from atari_pb.study.settings import expand_groups
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import GAMES, MISSING_MODES

_DATA = {
    "download": "DQN Replay",
    "dqn_replay": "DQN Replay's original files",
    "rl_unplugged": "RL Unplugged",
    "atari_pb": "files in the authors' layout",
    "teacher": "scripted teachers",
    "record": "Rainbow agents recorded here",
    "expert": "the Rainbow expert",
}
_NORMALISERS = {
    "paper": "the paper's random and reference scores",
    "suite": "the suite's own random and reference scores",
    "teacher": "a measured random agent and the teacher, so not comparable with the paper",
    "record": "a measured random agent and the recorded agent",
    "expert": "a measured random agent and this run's expert",
}


def _listed(games: Sequence[str], most: int = 14) -> str:
    return ", ".join(games) if len(games) <= most else f"{len(games)} games"


def _by_kind(kinds: Mapping[str, str], wording: Mapping[str, str]) -> str:
    groups: dict[str, list[str]] = {}
    for game, kind in kinds.items():
        groups.setdefault(kind, []).append(game)
    if len(groups) == 1:
        return wording.get(kind, kind)
    return "; ".join(f"{wording.get(kind, kind)} ({_listed(games)})" for kind, games in groups.items())


def _departure_note(study: Study) -> str:
    changed = departures(study.settings)
    if not changed:
        return "The protocol is the paper's."
    if len(changed) <= 5:
        shown: Iterable[str] = (
            f"{key} = {_listed(value, 5) if key.startswith('games.') else value}" for key, (_, value) in changed.items()
        )
    else:
        shown = sorted({key.split(".")[0] for key in changed})
    return f"Departs from the paper in: {', '.join(shown)} (see tables/departures.csv)."


def _pretrained_on(study: Study) -> tuple[str, ...]:
    return study.main.pretraining.games if any(method.objective for method in study.main.methods) else ()


def _data_note(study: Study, tasks: Sequence[Task], layouts: Mapping[str, str], normalised: bool) -> str:
    """The scale, whose data it is, and whose normalisers."""
    used = dict.fromkeys([*map(Task, _pretrained_on(study)), *(tasks or study.tasks)])
    origins = {task: study.data.origin(task) for task in used}
    kinds = {
        task.name: layouts.get(task.game, origin) if origin == "download" else origin
        for task, origin in origins.items()
    }
    kinds |= {task.name: "downloads" for task in used if kinds[task.name] == "download" and task.game not in GAMES}
    parts = [
        f"Scale: {study.settings.scale}.",
        f"Data: {_by_kind(kinds, {name: name for name in kinds.values()} | _DATA)}.",
    ]
    if normalised:
        sources = {task.name: study.normalisers[task].source for task in tasks}
        sources |= {task.name: "suite" for task in tasks if sources[task.name] == "paper" and task.game not in GAMES}
        parts.append(f"Normalised by {_by_kind(sources, _NORMALISERS)}.")
    return " ".join(parts)


def study_note(study: Study, tasks: Sequence[Task] = (), layouts: Mapping[str, str] | None = None) -> str:
    """`tasks` are those whose scores are shown, and `layouts` says where each downloaded game came from."""
    settings, pretrained = study.settings, _pretrained_on(study)
    used = [*map(Task, pretrained), *(tasks or study.tasks)]
    parts = [_data_note(study, tasks, layouts or {}, normalised=bool(tasks))]
    if study.protocol:
        return f"{parts[0]} {study.protocol}"
    if excluded := expand_groups(settings.games.exclude):
        parts.append(f"Games left out: {_listed(excluded)}.")
    wanted = (*settings.pretrain.runs, *OFFLINE_BC.settings_in(settings).runs)
    dropped = {task.game: sorted(set(wanted) - set(study.data.runs(task, wanted))) for task in used}
    if short := [f"{game} {runs}" for game, runs in dropped.items() if runs]:
        parts.append(f"Runs of data left out: {_listed(short)}.")
    if pretrained and (
        unseen := [task.game for task in tasks if task.distribution == "id" and task.game not in pretrained]
    ):
        parts.append(f"ID games that pre-training did not see: {_listed(unseen)}.")
    if seen := [task.game for task in tasks if task.distribution.endswith("ood") and task.game in pretrained]:
        parts.append(f"OOD games that pre-training did see: {_listed(seen)}.")
    if chosen := choice_note([task.game for task in study.tasks if task.distribution == "id"]):
        far = any(task.distribution == "far_ood" for task in study.tasks)
        parts.append(chosen + " Far-OOD is not covered." * (not far))
    if any(task.mode is not None for task in tasks):
        parts.append(f"{' and '.join(MISSING_MODES)} have no such mode as Table 17 gives, and are left out.")
    return " ".join([*parts, _departure_note(study)])
