"""Whether some settings still are the fixed protocol that their scale ships as."""

from functools import cache

from atari_pb.study.departures import protocol_of
from atari_pb.study.layers import load_settings, shipped_workflow
from atari_pb.study.methods import listed_methods
from atari_pb.study.settings import Settings


@cache
def _shipped(scale: str) -> Settings | None:
    root = shipped_workflow()
    return load_settings(root, {"scale": scale}) if (root / "scales" / f"{scale}.yaml").exists() else None


def changes_to_scale(settings: Settings) -> list[str]:
    """The settings that bear on scores and are not as shipped. Methods may be added and left out freely."""
    if (shipped := _shipped(settings.scale)) is None:
        return []
    shared = tuple(name for name in listed_methods(settings) if name in shipped.method_settings) or ("random",)
    fixed, ours = (
        protocol_of(each.model_copy(update={"methods": shared, "baselines": ()})) | {"version": each.version}
        for each in (shipped, settings)
    )
    return sorted(key for key in fixed | ours if fixed.get(key) != ours.get(key))
