"""The note under every figure and table: the scale, the data, and what departs from the paper."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from atari_pb.config.departures import Departures, departures
from atari_pb.config.methods import Method
from atari_pb.config.names import expand_groups
from atari_pb.config.scale_version import changes_to_scale, fixed_protocol
from atari_pb.config.settings import Settings
from atari_pb.report.game_choice import choice_note
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.study.arm import Run
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import Study
from atari_pb.suites import suite_of
from atari_pb.suites.atari.games import GAMES, MISSING_MODES
from atari_pb.wording import first_few, listed, settings_text

_NAMED_FIRST = ("model.backbone", "games.", "seeds", "play.", "emulator.", *SCENARIOS, "pretrain.")
_DATA = {
    "download": "DQN Replay",
    "none": "none",
    "dqn_replay": "DQN Replay's original files",
    "rl_unplugged": "RL Unplugged",
    "atari_pb": "files in the authors' layout",
    "open": "open data, from PPO on the console's memory",
    "teacher": "scripted teachers",
    "record": "Rainbow agents recorded here",
    "expert": "the Rainbow expert",
}
_NORMALISERS = {
    "paper": "the paper's random and reference scores",
    "borrowed": "a measured random agent, in units of the paper's gap to its reference, so not comparable with it",
    "human": "the usual random and human scores",
    "given": "the scores in the environment's entry",
    "none": "nothing, so its scores are raw",
    "suite": "the suite's own random and reference scores",
    "open": "a measured random agent and the open data's demonstrator, so not comparable with the paper",
    "teacher": "a measured random agent and the teacher, so not comparable with the paper",
    "record": "a measured random agent and the recorded agent",
    "expert": "a measured random agent and this run's expert",
    "player": "a measured random agent and the data set's demonstrator",
}


def _by_kind(kinds: Mapping[str, str], wording: Mapping[str, str]) -> str:
    groups: dict[str, list[str]] = {}
    for game, kind in kinds.items():
        groups.setdefault(kind, []).append(game)
    if len(groups) == 1:
        return wording.get(kind, kind)
    return "; ".join(f"{wording.get(kind, kind)} ({listed(games)})" for kind, games in groups.items())


def _wording(study: Study) -> dict[str, str]:
    """Return the description of each data origin. Paths and URLs are left out, since they may be private."""
    wording = _DATA | {name: f"agents trained here by {each.label}" for name, each in SCENARIOS.items()}
    for name, dataset in study.settings.datasets.items():
        if dataset.kind == "agents":
            wording[name] = f"{name}, a substitute for DQN Replay, recorded here by checkpoints of Atari Agents"
        elif dataset.policy:
            wording[name] = f"{name}, recorded here by {PurePath(dataset.policy).name}"
        else:
            wording[name] = f"{name}, from {dataset.layout} files"
    return wording


@dataclass
class Pretrained:
    """A group of methods pre-trained on the same games of one data set. A `dataset` of None means `data.origin`."""

    dataset: str | None
    games: tuple[str, ...]
    labels: dict[str, None] = field(default_factory=dict)
    rows: set[int] = field(default_factory=set)


def pretrained_on(study: Study, runs: Sequence[Run] | None = None) -> list[Pretrained]:
    """Group the methods of these runs, by default all runs, by their pre-training data."""
    methods: dict[tuple[str, str], Method] = {
        (run.variant, run.method.name): run.method for run in (study.runs if runs is None else runs)
    }
    groups: dict[object, Pretrained] = {}
    for (variant, _), method in methods.items():
        if method.objective and variant in study.arms:
            data = study.arms[variant].pretraining
            key = data.dataset(method), data.games_of(method)
            group = groups.setdefault(key, Pretrained(*key))
            group.labels[method.label] = None
            group.rows.add(data.rows(method))
    return list(groups.values())


def _kind(task: Task, origin: str, layouts: Mapping[str, str]) -> str:
    if origin != "download":
        return origin
    return layouts.get(task.game, origin if task.game in GAMES else "downloads")


def _pretraining_note(study: Study, groups: Sequence[Pretrained], layouts: Mapping[str, str]) -> list[str]:
    """Describe each method's pre-training data, if any method has its own data set."""
    if not any(group.dataset for group in groups):
        return []
    parts, unused = [], {}
    for group in groups:
        kinds = {game: _kind(Task(game), group.dataset or "", layouts) for game in group.games}
        data = _by_kind(kinds, _wording(study)) if group.dataset else "that data"
        rows = " to ".join(f"{count:,}" for count in sorted({min(group.rows), max(group.rows)}))
        methods = listed([*group.labels], 6, "methods")
        parts.append(f"Pre-training of {methods}: {data} ({listed(group.games, 6)}; {rows} rows).")
        if (own := study.data.dataset(group.dataset)) and own.dataset.kind == "episodes":
            used = {game for other in groups if other.dataset == group.dataset for game in other.games}
            unused[own.name] = [game for game in own.games() or () if game not in used]
    return parts + [
        f"games.pretrain leaves out {listed(games, 6)} of {name}." for name, games in unused.items() if games
    ]


def _seen_note(groups: Sequence[Pretrained], tasks: Sequence[Task]) -> list[str]:
    labels: dict[tuple[str, tuple[str, ...]], dict[str, None]] = {}
    counts: Counter[object] = Counter()
    for group in groups:
        unseen = [task.game for task in tasks if task.distribution == "id" and task.game not in group.games]
        seen = [task.game for task in tasks if task.distribution.endswith("ood") and task.game in group.games]
        for key in (("ID games that {} did not see", tuple(unseen)), ("OOD games that {} did see", tuple(seen))):
            labels.setdefault(key, {}).update(group.labels)
            counts[key] += 1
    return [
        sentence.format(
            "pre-training" + (f" of {listed([*names], 6, 'methods')}" if counts[sentence, games] < len(groups) else "")
        )
        + f": {listed(games)}."
        for (sentence, games), names in labels.items()
        if games
    ]


def _limits_note(study: Study, runs: Sequence[Run] | None) -> Iterator[str]:
    """Describe the methods, games and seeds to which each scenario or variant was limited."""
    fewer: dict[str, list[str]] = {}
    for name, limit in study.settings.limits.items():
        own = [run for run in (study.runs if runs is None else runs) if name in (run.scenario, run.variant)]
        kept = {
            "": limit.methods and listed([*dict.fromkeys(run.method.label for run in own)], 6, "methods"),
            "in ": limit.games and listed([*dict.fromkeys(run.task.game for run in own)]),
            "with seed ": limit.seeds and ", ".join(map(str, limit.seeds)),
        }
        if own and (words := ", ".join(lead + text for lead, text in kept.items() if text)):
            fewer.setdefault(words, []).append(SCENARIOS[name].label if name in SCENARIOS else f"the variant {name}")
    return (f"For {listed(names, 6, 'parts')}, the study is limited: {words}." for words, names in fewer.items())


def _version_note(settings: Settings) -> str:
    if settings.version is None:
        return ""
    if changed := changes_to_scale(settings):
        version = fixed_protocol(settings.scale)["version"]
        if len(own := [key for key in changed if key.startswith("method_settings.")]) > 2:  # a sweep adds many keys
            changed = [*(key for key in changed if key not in own), "some methods' own settings"]
        return f", but not its version {version}, since it differs in {first_few(changed)}"
    return f", version {settings.version}"


def _departures_note(changed: Departures) -> str:
    if not changed:
        return "The protocol is the paper's."
    keys = sorted(changed, key=lambda key: [*map(key.startswith, _NAMED_FIRST), True].index(True))
    ours = settings_text({key: changed[key][1] for key in keys})
    return f"This departs from the paper: {ours} (see tables/departures.csv)."


def _data_note(
    study: Study, used: Iterable[Task], tasks: Sequence[Task], layouts: Mapping[str, str], normalised: bool
) -> str:
    """Describe the scale, the source of the data and the source of the normalisers."""
    kinds = {task.name: _kind(task, study.data.origin(task), layouts) for task in used}
    parts = [
        f"Scale: {study.settings.scale}{_version_note(study.settings)}.",
        f"Data: {_by_kind(kinds, _wording(study))}.",
    ]
    if normalised:
        sources = {task.name: study.normalisers[task].source for task in tasks}
        parts.append(f"Normalised by {_by_kind(sources, _NORMALISERS)}.")
    return " ".join(parts)


def study_note(
    study: Study,
    tasks: Sequence[Task] = (),
    layouts: Mapping[str, str] | None = None,
    runs: Sequence[Run] | None = None,
) -> str:
    """Write the note for the `tasks` and `runs` that are shown. `layouts` has each downloaded game's source."""
    settings, groups, layouts = study.settings, pretrained_on(study, runs), layouts or {}
    following = (Task(game) for group in groups if not group.dataset for game in group.games)
    used = list(dict.fromkeys([*following, *(tasks or study.tasks)]))
    parts = [_data_note(study, used, tasks, layouts, normalised=bool(tasks))]
    parts += _pretraining_note(study, groups, layouts)
    parts += filter(None, dict.fromkeys(suite_of(task.game).caveat(study.data.emulator(task)) for task in used))
    if study.departures is not None:
        return " ".join([*parts, _departures_note(study.departures)])
    parts += _limits_note(study, runs)
    if unvaried := study.unvaried:
        labels = listed([*dict.fromkeys(label for labels in unvaried.values() for label in labels)], 6, "methods")
        parts.append(f"Left out of variants that would not change their data ({', '.join(unvaried)}): {labels}.")
    if excluded := expand_groups(settings.games.exclude):
        parts.append(f"Games left out: {listed(excluded)}.")
    wanted = (*settings.pretrain.runs, *OFFLINE_BC.settings_in(settings).runs)
    dropped = {task.game: sorted(set(wanted) - set(study.data.runs(task, wanted))) for task in used}
    if short := [f"{game} {runs}" for game, runs in dropped.items() if runs]:
        parts.append(f"Runs of data left out: {listed(short)}.")
    parts += _seen_note(groups, tasks)
    if chosen := choice_note([task.game for task in study.tasks if task.distribution == "id"]):
        far = any(task.distribution == "far_ood" for task in study.tasks)
        parts.append(chosen + (" Far-OOD is not covered." if not far else ""))
    if any(task.mode is not None for task in tasks):
        parts.append(f"{' and '.join(MISSING_MODES)} have no such mode as Table 17 gives, and are left out.")
    return " ".join([*parts, _departures_note(departures(settings))])
