"""Trying a user's environment: its spaces, its pixels, whether a seed repeats an episode, and whether episodes end."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from atari_pb.errors import UserError, unknown_name
from atari_pb.seeding import stream
from atari_pb.specs.environments import Environment, Tried
from atari_pb.specs.task import Observations
from atari_pb.suites.recording import random_action
from atari_pb.user_code.behaviour import Behaviour
from atari_pb.user_code.gymnasium_env import OwnEnv, as_picture, build, guarded

_SMALLEST_SIDE, _LOOKS = 8, 20


class Trial(NamedTuple):
    tried: Tried
    behaviour: Behaviour
    lengths: list[int]
    """The lengths of the episodes that ended."""
    changes: bool
    """Whether the picture ever changed."""
    error: str | None
    """What went wrong after the first reset. Planning goes on, so that only this environment's runs fail."""


def _key(entry: Environment, observation: Any) -> str | None:
    """The key of the picture, "" if the observation is one, or None if it has none."""
    parts = observation if isinstance(observation, Mapping) else {"": observation}
    pictures = {key: picture for key, value in parts.items() if (picture := as_picture(value)) is not None}
    if entry.key and entry.key not in pictures:
        raise unknown_name("key of a picture", entry.key, list(filter(None, pictures)) or ["none"])
    keys = [entry.key] if entry.key else [key for key in pictures if min(pictures[key].shape[:2]) >= _SMALLEST_SIDE]
    if keys[1:]:
        raise UserError(f"its observations have several pictures. Set `key` to one of {', '.join(keys)}.")
    return keys[0] if keys else None


def _looked_at(name: str, entry: Environment, code: str, observations: Observations) -> Tried:
    with guarded(name, "its start", entry.timeout_seconds):
        env = build(entry, code, entry.render)
        observation, _ = env.reset(seed=0)
        if (key := None if entry.render else _key(entry, observation)) is None:
            env.close()
            env = build(entry, code, rendered=True)
            env.reset(seed=0)
            if "rgb_array" not in env.metadata.get("render_modes", ["rgb_array"]) or as_picture(env.render()) is None:
                raise UserError("neither its observations nor its render() give a grey or RGB picture.")
        actions: Any = env.action_space
        if not (isinstance(actions, Discrete) or (isinstance(actions, Box) and actions.is_bounded())):
            raise UserError(f"its actions are {actions}, and must be Discrete or a Box with bounds.")

    def picture() -> np.ndarray:
        return np.asarray(env.render() if key is None else observation[key] if key else observation)

    with guarded(name, "its first steps", entry.timeout_seconds):
        brightest, kind = float((first := picture()).max()), first.dtype.kind
        space = None if key is None else env.observation_space[key] if key else env.observation_space
        declared = float(np.max(getattr(space, "high", 255)))
        actions.seed(0)
        with suppress(Exception):  # the trial proper meets that again
            for _ in range(_LOOKS if kind == "f" and brightest <= 1 else 0):  # the first picture may be dark
                observation, _, terminated, truncated, _ = env.step(actions.sample())
                brightest = max(brightest, float(picture().max()))
                if terminated or truncated:
                    break
            env.close()
    up_to_one = brightest <= 1.001 and (kind == "b" or declared == 1 or (kind == "f" and brightest > 0))
    return Tried(
        entry=entry,
        observations=observations,
        code=code,
        source="render" if key is None else "observation",
        key=key or None,
        white=1 if up_to_one else 255,
        actions=actions.low.size if isinstance(actions, Box) else int(actions.n),
        continuous=isinstance(actions, Box),
        repeats=True,
    )


def trial(file: Path | None, name: str, entry: Environment, code: str, observations: Observations, steps: int) -> Trial:
    """Two copies take the same random actions by turns, as episodes are played side by side. One has a past."""
    tried = _looked_at(name, entry, code, observations)
    one, other = (OwnEnv(name, tried, steps + 1) for _ in range(2))
    rng, weights = stream("trial"), stream("sketch").standard_normal(observations.shape)
    over, repeats, error, started, ends, seen, rewards = True, True, None, 0, list[int](), list[float](), list[float]()
    try:
        other.reset(seed=steps)
        for step in range(steps):
            if over:
                started, repeats = step, repeats & np.array_equal(one.reset(seed=step)[0], other.reset(seed=step)[0])
            action = random_action(one.action_space, rng)
            (stack, *outcome), (again, *other_outcome) = one.step(action), other.step(action)
            repeats &= np.array_equal(stack, again) and outcome == other_outcome
            if over := any([*outcome[1:3], *other_outcome[1:3]]):
                ends.append(step + 1 - started)
            seen.append(float((observations.newest_frames(stack) * observations.newest_frames(weights)).mean()))
            rewards.append(float(outcome[0]))  # type: ignore[arg-type]
    except UserError as failure:
        error = str(failure)
    # A grey level more or less in every pixel, as from another renderer, moves a picture's number by less.
    sketches: list[Any] = [[4 / np.sqrt(observations.height * observations.width), *seen], [1e-4, *rewards], [0, *ends]]
    behaviour = Behaviour(exact=str(repeats), sketches=[each if repeats and not error else None for each in sketches])
    return Trial(tried.model_copy(update={"repeats": bool(repeats)}), behaviour, ends, len(set(seen)) > 1, error)
