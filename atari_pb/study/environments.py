"""Register the entries of `environments` as tasks, and compute the hashes that name their runs."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.config.methods import resolve_methods
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.specs.environments import Environment, Tried
from atari_pb.specs.jobs import digest
from atari_pb.specs.task import Observations
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.asking import ask
from atari_pb.user_code.behaviour import Behaviour, Behaviours
from atari_pb.user_code.environments import register
from atari_pb.user_code.hashing import code_hash, split_reference
from atari_pb.user_code.references import Reference

if TYPE_CHECKING:
    from atari_pb.user_code.environment_trial import Trial

_PLANNING_STEPS, CHECKED_STEPS = 100, 2000


def _encoders_observations(settings: Settings) -> Observations:
    """Return the observation format of the first encoder given as a file. Other encoders adapt to any format."""
    for method in resolve_methods(settings):
        own = None if method.model.backbone in BACKBONES else Reference(method.model.backbone, {})
        reference = method.foreign.reference if method.foreign else own
        if reference and reference.weights and (observations := reference.observations()):
            return observations
    return DEFAULT_OBSERVATIONS


def try_environment(name: str, entry: Environment, settings: Settings, steps: int = _PLANNING_STEPS) -> "Trial":
    file = split_reference(entry.make)[0] if entry.make else None
    code, observations = code_hash(file) if file else "", entry.observations(_encoders_observations(settings))
    return ask("atari_pb.user_code.environment_trial:trial", file, name, entry, code, observations, steps)


def _behaviour(first: list[Behaviour], name: str, settings: Settings) -> Behaviour:
    return first.pop() if first else try_environment(name, settings.environments[name], settings).behaviour


def static_image_error(found: "Trial") -> str:
    return (
        f"its image never changed in {found.steps:,} random steps, so an agent would see nothing. "
        "Check its wrappers and its `key`, and that SDL_VIDEODRIVER is not `dummy`."
    )


def _failure(name: str, settings: Settings, passed: Path) -> str | None:
    """Run the checks of `atari-pb check` and return the error, if any. The file `passed` caches a success."""
    if passed.exists():
        return None
    found = try_environment(name, settings.environments[name], settings, CHECKED_STEPS)
    if not (found.error or found.changes):
        raise UserError(f"The environment {name} cannot be scored: {static_image_error(found)}")
    if not found.error:
        with suppress(OSError):  # allow reports on a read-only results folder
            write_text(passed, "")
    return found.error


def plan_environments(settings: Settings, behaviours: Behaviours) -> dict[str, tuple[Tried, str]]:
    """Test and register each environment, and pair it with a hash of its code, settings and behaviour."""
    planned = {}
    for name, entry in settings.environments.items():
        tried, behaviour, _, _, error, _ = try_environment(name, entry, settings)
        measure = partial(_behaviour, [behaviour], name, settings)
        tag, record = behaviours.tag(tried.content(), tried.code, measure, None)
        # On failure, keep planning, so that only this environment's runs fail. Hash "failed", so no old run is reused.
        tried = tried.model_copy(update={"failure": error or _failure(name, settings, record.with_suffix(".passed"))})
        planned[name] = tried, digest([tried.content(), tried.code, "failed" if tried.failure else tag])
        register({name: tried})
    return planned
