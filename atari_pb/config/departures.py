"""How some settings differ from the paper's protocol."""

import json
from collections.abc import Mapping
from typing import Any

from atari_pb.catalogue import PUBLISHED
from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.config.checks import lone_seeds
from atari_pb.config.methods import resolve_methods
from atari_pb.config.names import expand_groups
from atari_pb.config.settings import Settings
from atari_pb.specs.validation import leaves

# The protocol as `config.yaml` ships. A copy, so that edits to that file count as departures too.
PAPER_PROTOCOL = PUBLISHED / "protocol.json"
_SECTIONS = ("seeds", "emulator", "expert", "model", "augmentation", "pretrain", *PAPER_SCENARIOS, "play")
_ONLY_WATCHING = ("pretrain.held_out", "pretrain.checks")
Departures = dict[str, tuple[Any, Any]]
"""The paper's value and this study's, by setting."""


def protocol_of(settings: Settings) -> dict[str, Any]:
    """The settings that bear on scores, flat, and spelt the same way whichever way they were typed."""
    values = settings.model_dump(mode="json")
    excluded = expand_groups(settings.games.exclude)
    flat = leaves({section: values[section] for section in (*_SECTIONS, *settings.scenarios)})
    flat = {key: value for key, value in flat.items() if not key.startswith(_ONLY_WATCHING)}
    if settings.pretrain.dataset is None:
        del flat["pretrain.dataset"]
    flat |= {
        f"games.{stage}": [game for game in expand_groups(getattr(settings.games, stage)) if game not in excluded]
        for stage in ("pretrain", "finetune")
    }
    flat |= leaves({f"data.{key}": values["data"][key] for key in ("origin", "last_checkpoints", "exclude_runs")})
    methods = resolve_methods(settings)
    origins = (*settings.data.origin.values(), settings.pretrain.dataset, *(method.dataset for method in methods))
    if settings.open_data and "open" in origins:
        by_game, games = settings.open_data.ppo_by_game, {*flat["games.pretrain"], *flat["games.finetune"]}
        used = {game: by_game[game] for game in by_game if game in games}
        flat |= leaves(values["open_data"] | {"ppo_by_game": used}, "open_data.")
    flat["report.far_ood_normalisers"] = settings.report.far_ood_normalisers
    if settings.report.normalisers != "data":
        flat["report.normalisers"] = settings.report.normalisers
    shared = values["pretrain"] | {"frozen": True}
    for method in methods:
        own = method.training.model_dump(mode="json") | {"frozen": method.frozen}
        own = {
            key: value
            for key, value in own.items()
            if value != shared[key] or key in values["method_settings"].get(method.entry, {})
        }
        own |= {"dataset": method.dataset} if method.dataset else {}
        own |= json.loads(json.dumps(method.options))
        own |= {f"model.{key}": value for key, value in method.model if value != getattr(settings.model, key)}
        flat |= {f"method_settings.{method.name}.{key}": value for key, value in own.items()}
    for name in settings.ablations:
        flat |= leaves(values["variants"][name]["overrides"], f"variants.{name}.")
    return {key: value for key, value in flat.items() if value != {}}


def used_settings(settings: Settings) -> dict[str, Any]:
    """The protocol, without the parts that none of these methods and scenarios reads."""
    methods = resolve_methods(settings)
    unused = [f"{name}." for name in PAPER_SCENARIOS if name not in settings.scenarios]
    if not any(method.objective for method in methods):
        unused += ["games.pretrain", *(f"pretrain.{key}" for key in dict(settings.pretrain) if key != "seeds")]
    if all(method.foreign for method in methods):
        unused += ["model.backbone", "model.arguments"]
    return {key: value for key, value in protocol_of(settings).items() if not key.startswith(tuple(unused))}


def departures(settings: Settings) -> Departures:
    """The settings that differ from the paper's. Methods that the paper lacks are no departure."""
    paper = json.loads(PAPER_PROTOCOL.read_text())
    theirs = set(paper.pop("methods"))
    return {
        key: (paper.get(key), value)
        for key, value in used_settings(settings).items()
        if paper.get(key) != value
        and (not key.startswith("method_settings.") or key.split(".")[1] in theirs)
        and (not key.startswith("variants.") or any(known.startswith(".".join(key.split(".")[:2])) for known in paper))
    }


def banner(settings: Settings, overrides: Mapping[str, Any]) -> str:
    shown = ", ".join(f"{key}={value}" for key, value in leaves(overrides).items()) or "none"
    lines = [f"Atari-PB at scale {settings.scale}. Your overrides: {shown}."]
    if settings.scale != "paper":
        lines.append("For the paper's protocol, write `scale: paper` in config.yaml or add `--config scale=paper`.")
    return "\n".join(lines + lone_seeds(settings, overrides))
