"""The settings that affect scores, and how they differ from the paper's."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from atari_pb.catalogue import PUBLISHED
from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.config.checks import lone_seeds
from atari_pb.config.methods import Entry, Method, resolve_methods
from atari_pb.config.settings import STUDY_SECTIONS, Settings, chosen_games
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.site import Network
from atari_pb.specs.validation import default_of, leaves

# A copy of the protocol in the shipped `config.yaml`, so that edits to that file count as departures too.
PAPER_PROTOCOL = PUBLISHED / "protocol.json"
# Every setting that is not listed below is part of the protocol.
_NO_EFFECT_ON_SCORES = {
    *("scale", "takes", "version", "methods", "baselines", "ablations", "mode_change", "atc_study", *STUDY_SECTIONS),
    *("paths", "compute", "jobs", "cluster", *(f"data.{key}" for key in Network.model_fields)),
    *("pretrain.held_out", "pretrain.checks"),
    *("report.name", "report.bootstrap_reps", "report.held_action_episodes", "report.probe_rows"),
}
_LOCATION_KEYS = ("location", "policy", "make", "timeout_seconds")
_IDENTITY_KEYS = {
    *("like", "objective", "encoder", "model.backbone", "model.arguments", "keep_epochs", "sweep"),
    *("label", "latex_label", "data_type"),
}
_IN_ANY_ORDER = ("games.pretrain", "games.finetune", "seeds", "scenarios")
Departures = dict[str, tuple[Any, Any]]
"""A pair (the paper's value, this study's value) for each setting."""


def changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> Departures:
    """Return both values of each setting that differs. A setting that one side lacks counts as its default."""
    found = {}
    for key in {**now, **before}:
        one, other = (each[key] if key in each else default_of(Settings, key) for each in (before, now))
        if set(one or ()) != set(other or ()) if key in _IN_ANY_ORDER else one != other:
            found[key] = one, other
    return found


def scoring_settings(settings: Settings, method: Method) -> dict[str, Any]:
    """Return the method's settings that differ from the study's, apart from its backbone and pre-training."""
    own = {key: getattr(method, key) for key in Entry.model_fields if key not in (*_IDENTITY_KEYS, *SCENARIOS, "model")}
    usual = dict(Entry(dataset=settings.pretrain.dataset)) | {f"model.{key}": value for key, value in settings.model}
    own |= {"dataset": method.dataset or usual["dataset"]} | {f"model.{key}": value for key, value in method.model}
    if method.finetuner:
        own |= {"finetuner": method.finetuner.objective} | method.finetuner.options
    demonstrations = any(SCENARIOS[name].needs_demonstrations for name in settings.scenarios)
    for name in (*settings.scenarios, *(["offline_bc"] if demonstrations else [])):
        if section := method.sections.get(name):
            own |= leaves(dict(section), f"{name}.")
            usual |= leaves(dict(SCENARIOS[name].settings_in(settings)), f"{name}.")
    differing = [key for key in own if key not in _IDENTITY_KEYS and own[key] != usual.get(key)]
    return to_jsonable_python({key: own[key] for key in differing})


def _shared_settings(settings: Settings, methods: list[Method]) -> dict[str, Any]:
    """All settings that the methods share, without the entries that this study does not use."""
    values = settings.model_dump(mode="json", exclude={"method_settings", "variants"})
    values["games"] = {
        stage: list(chosen_games(settings, getattr(settings.games, stage))) for stage in ("finetune", "pretrain")
    }
    games = {*values["games"]["pretrain"], *values["games"]["finetune"]}
    shared = {*settings.data.origin.values(), settings.pretrain.dataset}
    origins = shared | {method.dataset for method in methods}

    def used(section: str, names: Any) -> dict[str, Any]:
        return {
            name: {key: value for key, value in entry.items() if key not in _LOCATION_KEYS and value is not None}
            for name, entry in values.get(section, {}).items()
            if name in names
        }

    values["limits"] = used("limits", {*settings.scenarios, *settings.ablations})
    values["datasets"], values["environments"] = used("datasets", shared), used("environments", games)
    if (of_open := values.pop("open_data")) and "open" in origins:
        by_game = {game: each for game, each in of_open["ppo_by_game"].items() if game in games}
        values["open_data"] = of_open | {"ppo_by_game": by_game}
    unused = (
        {*SCENARIOS} - {*PAPER_SCENARIOS, *settings.scenarios} | {"teacher", "record"} - origins | _NO_EFFECT_ON_SCORES
    )
    return {
        key: value
        for key, value in leaves(values).items()
        if not unused & {key.partition(".")[0], ".".join(key.split(".")[:2])}
    }


def protocol_of(settings: Settings) -> dict[str, Any]:
    """Return the settings that affect scores, flattened and in canonical form."""
    flat = _shared_settings(settings, methods := resolve_methods(settings))
    shared = settings.pretrain.model_dump(mode="json")
    for method in methods:
        own = {
            key: value
            for key, value in method.training.model_dump(mode="json").items()
            if value != shared[key] or key in settings.method_settings.get(method.entry, {})
        }
        own |= scoring_settings(settings, method) | json.loads(json.dumps(method.options))
        own |= {f"model.{key}": value for key, value in method.model if value != getattr(settings.model, key)}
        flat |= {f"method_settings.{method.name}.{key}": value for key, value in own.items()}
    for name in settings.ablations:
        flat |= leaves(settings.variants[name].model_dump(mode="json")["overrides"], f"variants.{name}.")
    return {key: value for key, value in flat.items() if value != {}}


def used_settings(settings: Settings) -> dict[str, Any]:
    """Return the protocol, without the settings that the chosen methods and scenarios never read."""
    methods = resolve_methods(settings)
    unused = [f"{name}." for name in PAPER_SCENARIOS if name not in settings.scenarios]
    if not any(method.objective for method in methods):
        unused += ["games.pretrain", *(f"pretrain.{key}" for key in dict(settings.pretrain) if key != "seeds")]
    if all(method.foreign for method in methods):
        unused += ["model.backbone", "model.arguments"]
    return {key: value for key, value in protocol_of(settings).items() if not key.startswith(tuple(unused))}


def departures(settings: Settings) -> Departures:
    """Return the settings that differ from the paper's. Methods that are not in the paper are ignored."""
    paper = json.loads(PAPER_PROTOCOL.read_text())
    theirs = set(paper.pop("methods"))
    used = used_settings(settings)
    return {
        key: values
        for key, values in changed(paper, used).items()
        if key in used
        and key not in ("scenarios", "report.encoder_luck")
        and (not key.startswith("method_settings.") or key.split(".")[1] in theirs)
        and (not key.startswith("variants.") or any(known.startswith(".".join(key.split(".")[:2])) for known in paper))
    }


def banner(settings: Settings, overrides: Mapping[str, Any]) -> str:
    shown = ", ".join(f"{key}={value}" for key, value in leaves(overrides).items()) or "none"
    lines = [f"Atari-PB at scale {settings.scale}. Your overrides: {shown}."]
    if settings.scale != "paper":
        lines.append("For the paper's protocol, write `scale: paper` in config.yaml or add `--config scale=paper`.")
    return "\n".join(lines + lone_seeds(settings, overrides))
