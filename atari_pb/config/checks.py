"""Checks of the settings as a whole, made before any job is planned."""

from collections.abc import Iterator, Mapping
from typing import Any

from atari_pb.config.methods import check_methods, listed_methods, method_count
from atari_pb.config.settings import Settings, chosen_games, origin_named
from atari_pb.errors import UserError, unknown_name
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.specs.validation import SettingError, leaves, overridden

MOST_JOBS = 2_000_000
"""The limit on both the number of runs and the number of slices. The paper has about 12,000 runs and 4,000 slices."""


def _applied(settings: Settings, overrides: Mapping[str, Any], where: str) -> Settings:
    """Apply overrides, and reject invalid values even if unused. Conflicts between settings are checked on use."""
    try:
        changed = overridden(settings, overrides, "")
        if "method_settings" in overrides:
            check_methods(changed)
    except SettingError as mistake:
        if any(map(mistake.concerns, leaves(overrides))):
            raise SettingError(f"{where}.{mistake.key}", f"In {where}: {mistake}") from None
    except UserError:
        pass
    else:
        return changed
    return settings


def _runs(settings: Settings, methods: tuple[str, ...], games: int, scenarios: int = 1) -> int:
    instances = sum(
        method_count(settings, name if name in settings.method_settings else name.lower()) for name in methods
    )
    return instances * games * scenarios * len(settings.seeds) * len(settings.pretrain.seeds)


def _slices(settings: Settings, games: int) -> int:
    return games * len(settings.pretrain.runs) * len(settings.pretrain.checkpoints)


def _counts(settings: Settings) -> Iterator[tuple[int, int]]:
    """Yield upper bounds on the numbers of runs and slices, for each part of the study."""
    games, methods = len(chosen_games(settings, settings.games.finetune)), tuple(listed_methods(settings))

    def of_arm(arm: Settings, names: tuple[str, ...], scenarios: int) -> tuple[int, int]:
        demonstrations = games * len(OFFLINE_BC.settings_in(arm).runs)
        slices = _slices(arm, len(chosen_games(arm, arm.games.pretrain))) + demonstrations
        return _runs(arm, names, games, scenarios), slices

    yield of_arm(settings, methods, len(settings.scenarios))
    modes, in_modes = len(chosen_games(settings, settings.mode_change.games)), settings.mode_change.methods
    yield _runs(settings, methods if in_modes is None else in_modes, min(modes, games), len(settings.scenarios)), 0
    for name, variant in settings.variants.items():
        arm = _applied(settings, variant.overrides, f"variants.{name}.overrides")
        if name in settings.ablations:
            yield of_arm(arm, variant.methods, len(variant.scenarios))
    atc = settings.atc_study
    arm, atc_games = _applied(settings, atc.overrides, "atc_study.overrides"), len(chosen_games(settings, atc.games))
    shared = (atc.multi_game,) * 4 if atc.multi_game else ()  # one game, all games, wide, leave-one-out
    yield _runs(arm, (*atc.arms, *atc.objectives, *shared), atc_games), _slices(arm, atc_games)


def check_settings(settings: Settings) -> None:
    check_methods(settings)
    for name in settings.limits:
        if name not in (known := (*SCENARIOS, *settings.variants)):
            raise SettingError(f"limits.{name}", f"In limits: {unknown_name('scenario or variant', name, known)}")
    for game, origin in settings.data.origin.items():
        origin_named(settings, origin, f"data.origin.{game}")
    if settings.pretrain.dataset:
        origin_named(settings, settings.pretrain.dataset, "pretrain.dataset")
    runs, slices = map(sum, zip(*_counts(settings), strict=True))
    for count, kind, hint in (
        (runs, "runs", "seeds, pretrain.seeds, methods, games or ablations"),
        (slices, "slices", "pretrain.runs, pretrain.checkpoints or offline_bc.runs"),
    ):
        if count > MOST_JOBS:
            raise UserError(
                f"These settings make up to {count:,} {kind}, and the limit is {MOST_JOBS:,}. Shorten {hint}."
            )


def lone_seeds(settings: Settings, overrides: Mapping[str, Any]) -> list[str]:
    """Return a note for each single seed that may have been meant as a number of seeds."""
    typed, lines = leaves(overrides), []
    for key, (seed, *others) in {"seeds": settings.seeds, "pretrain.seeds": settings.pretrain.seeds}.items():
        if seed > 1 and not others and not isinstance(typed.get(key), list):
            listed = list(range(seed)) if seed <= 10 else f"[0, 1, ..., {seed - 1}]"
            lines.append(
                f"`{key}: {seed}` means one seed, whose number is {seed}. For {seed} seeds, list them: {listed}."
            )
    return lines
