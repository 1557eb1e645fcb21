"""From the entries of `environments` to tasks, and to the names of what is played in them."""

from functools import partial
from typing import TYPE_CHECKING

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.config.methods import resolve_methods
from atari_pb.config.settings import Settings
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

_PLANNING_STEPS = 100


def _encoders_observations(settings: Settings) -> Observations:
    """What the first encoder that comes as a file was made for. Any other is built for what it is given."""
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


def plan_environments(settings: Settings, behaviours: Behaviours) -> dict[str, tuple[Tried, str]]:
    """Try and register each environment. The hash beside it covers its code, its settings and what it does."""
    planned = {}
    for name, entry in settings.environments.items():
        tried, behaviour, *_ = try_environment(name, entry, settings)
        measure = partial(_behaviour, [behaviour], name, settings)
        tag, _ = behaviours.tag(tried.content(), tried.code, measure, None)
        planned[name] = tried, digest([tried.content(), tried.code, tag])
        register({name: tried})
    return planned
