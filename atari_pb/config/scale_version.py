"""Whether some settings still are the fixed protocol of their scale."""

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
    """The package's `versioned_protocol` of a scale, or nothing if it has none."""
    return _stored(PROTOCOLS / f"{scale}.json")


def versioned_protocol(settings: Settings) -> dict[str, Any]:
    """What the package keeps of a scale. It is a copy, so that edits to the scale's own file count as changes too."""
    methods = [method.name for method in resolve_methods(settings)]
    return {"version": settings.version, "methods": methods, **protocol_of(settings)}


def own_settings(settings: Settings, method: Method) -> dict[str, Any]:
    """Where a method is not scored like the others, beyond what defines a built-in one, as `frozen` does E2E."""
    usual = _stored(PAPER_PROTOCOL), fixed_protocol(settings.scale)
    return {
        key: value
        for key, value in scoring_settings(settings, method).items()
        if all(each.get(f"method_settings.{method.entry}.{key}", ...) != value for each in usual)
    }


def changes_to_scale(settings: Settings) -> list[str]:
    """The settings that bear on scores and are not the protocol's. Methods and their seeds may be chosen freely."""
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
