"""Compare settings with the fixed, versioned protocol of their scale."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from atari_pb.catalogue import PROTOCOLS
from atari_pb.config.departures import PAPER_PROTOCOL, changed, protocol_of, scoring_settings
from atari_pb.config.methods import Method, resolve_methods
from atari_pb.config.settings import Settings


@cache
def _stored(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def fixed_protocol(scale: str) -> dict[str, Any]:
    """Return the `versioned_protocol` that ships with the package for this scale, or {} if there is none."""
    return _stored(PROTOCOLS / f"{scale}.json")


def versioned_protocol(settings: Settings) -> dict[str, Any]:
    """Return the protocol to store for a scale. Storing a copy makes edits to the scale's file count as changes."""
    methods = [method.name for method in resolve_methods(settings)]
    return {"version": settings.version, "methods": methods, **protocol_of(settings)}


def own_settings(settings: Settings, method: Method) -> dict[str, Any]:
    """Return a method's scoring overrides, except those that define a built-in method, such as E2E's `frozen`."""
    usual = _stored(PAPER_PROTOCOL), fixed_protocol(settings.scale)
    return {
        key: value
        for key, value in scoring_settings(settings, method).items()
        if all(each.get(f"method_settings.{method.entry}.{key}", ...) != value for each in usual)
    }


def changes_to_scale(settings: Settings) -> list[str]:
    """Return the changed settings that affect scores. The choice of `methods` and `pretrain.seeds` is not counted."""
    if not (fixed := fixed_protocol(settings.scale)):
        return []
    ours = versioned_protocol(settings)

    def counts(key: str) -> bool:
        if key.startswith("method_settings."):
            return any(key.startswith(f"method_settings.{name}.") for name in {*fixed["methods"]} & {*ours["methods"]})
        if key.startswith("open_data.ppo_by_game."):
            return key.split(".")[2] in (*ours["games.pretrain"], *ours["games.finetune"])
        return key not in ("methods", "pretrain.seeds")

    methods = resolve_methods(settings)
    own = (f"method_settings.{each.name}.{key}" for each in methods for key in own_settings(settings, each))
    return sorted({*filter(counts, changed(fixed, ours)), *own})
