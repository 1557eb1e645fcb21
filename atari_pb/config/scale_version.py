"""Whether some settings still are the fixed protocol of their scale."""

import json
from typing import Any

from atari_pb.catalogue import PROTOCOLS
from atari_pb.config.departures import protocol_of
from atari_pb.config.methods import resolve_methods
from atari_pb.config.settings import Settings


def versioned_protocol(settings: Settings) -> dict[str, Any]:
    """What the package keeps of a scale. It is a copy, so that edits to the scale's own file count as changes too."""
    methods = [method.name for method in resolve_methods(settings)]
    return {"version": settings.version, "methods": methods, **protocol_of(settings)}


def changes_to_scale(settings: Settings) -> list[str]:
    """The settings that bear on scores and are not the protocol's. Methods and their seeds may be chosen freely."""
    if not (path := PROTOCOLS / f"{settings.scale}.json").exists():
        return []
    fixed, ours = json.loads(path.read_text()), versioned_protocol(settings)
    shared = tuple(f"method_settings.{name}." for name in {*fixed.pop("methods")} & {*ours.pop("methods")})
    compared = (key for key in fixed | ours if key.startswith(shared) or not key.startswith("method_settings."))
    return sorted(key for key in compared if fixed.get(key) != ours.get(key) and key != "pretrain.seeds")
