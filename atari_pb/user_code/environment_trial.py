"""Testing a user's environment: its spaces, its pixels, how its episodes are seeded, and whether they end."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FrameStackObservation

from atari_pb.errors import UserError
from atari_pb.seeding import stream
from atari_pb.specs.environments import Environment, Tried
from atari_pb.specs.task import Observations
from atari_pb.suites.atari.games import find_game
from atari_pb.suites.recording import random_action
from atari_pb.user_code import images
from atari_pb.user_code.behaviour import Behaviour
from atari_pb.user_code.gymnasium_env import OwnEnv, build, first_observation, guarded, layers, modules_hash, outcome_of

_FEWEST_SAMPLES, _MOST_SAMPLES, _CHANGES = 20, 200, 3
_UNTIMED_STEPS, _SECONDS = 100, 30
_EPISODES, _DISTINCT_EPISODES = 16, 4
_UNBOUNDED = 1e9


class Trial(NamedTuple):
    tried: Tried
    behaviour: Behaviour
    lengths: list[int]
    """The lengths of the episodes that ended."""
    changes: bool
    """Whether the image ever changed."""
    error: str | None
    """The error that occurred after the first reset, if any."""
    steps: int
    """The number of steps taken. A slow environment takes fewer than were requested."""


def _check_kind(env: Any, entry: Environment) -> None:
    """Refuse actions that an agent cannot take, and ALE, whose preprocessing is easy to get wrong."""
    actions = env.action_space
    if isinstance(actions, Box):
        limit = min(_UNBOUNDED, float(np.finfo(actions.dtype).max)) if actions.low.dtype.kind == "f" else _UNBOUNDED
        if max(map(abs, images.bounds(actions))) >= limit:
            raise UserError(f"its actions are {actions}. Give them the bounds that they really have.")
    elif not isinstance(actions, Discrete):
        raise UserError(f"its actions are {actions}, and must be Discrete or a Box with bounds.")
    if not entry.allow_ale and any(kind.__module__.startswith("ale_py") for kind in type(env.unwrapped).__mro__):
        game = "NAME"
        with suppress(UserError):
            game = find_game(getattr(env.unwrapped, "_game", "")).name
        raise UserError(
            f"it is an Atari game. Use the built-in one, as `games: {{finetune: [{game}]}}` with no entry: that pools "
            "flickering frames, and scores all lives unclipped. To play it as it is anyway, set `allow_ale: true`."
        )


def _check_separate(one: Any, other: Any) -> None:
    def stepped(env: Any) -> set[int]:
        parts = (env.unwrapped, *vars(env.unwrapped).values())
        return {
            id(part) for part in parts if all(callable(getattr(type(part), name, None)) for name in ("step", "reset"))
        }

    if stepped(one) & stepped(other):
        raise UserError(
            "two copies of it share one object, and episodes run in parallel. Build a new one in each call."
        )


def _sample_observations(env: Any, key: str | None, observation: Any) -> tuple[list[np.ndarray], list[images.Step]]:
    """Collect observations under random actions, until they have changed and their brightness range is clear."""

    def array(observation: Any) -> np.ndarray:
        return np.array(env.render() if key is None else dict(images.leaves(observation))[key])

    seen, steps, changes = [array(observation)], list[images.Step](), 0
    brightest, is_float = seen[0].max(), seen[0].dtype.kind == "f"
    env.action_space.seed(0)
    with suppress(Exception):  # the main trial reports the error
        while len(steps) < _MOST_SAMPLES:
            is_lit = brightest >= images.DARKEST_IMAGE or (
                is_float and 0 < brightest <= 1 and len(steps) >= _FEWEST_SAMPLES
            )
            if changes >= _CHANGES and is_lit:
                break
            observation, _, terminated, truncated = outcome_of(env, env.action_space.sample())
            if (now := array(observation)).shape != seen[0].shape:
                break
            steps.append((seen[-1], now))
            changes, brightest = changes + (not np.array_equal(seen[-1], now)), max(brightest, now.max())
            seen += [now, array(first_observation(env, len(steps)))] if terminated or truncated else [now]
    return seen, steps


def _reading(
    env: Any, entry: Environment, key: str | None, stack: int | None, seen: list[np.ndarray], steps: list[images.Step]
) -> dict[str, Any]:
    """Return the fields of `Tried` that say how to convert the environment's arrays to images."""
    axes, newest = entry.axes, -1
    if key is None:
        axes = axes or images.plain_axes(seen[0].shape) or "hwc"
    elif not axes and type(getattr(env.unwrapped, "observation_type", None)).__name__ == "GrayscaleObservation":
        axes = "twh"  # highway-env's grey observations have the width before the height
    elif not axes:
        axes, newest = images.find_axes(seen, steps, stack)
    frames = [images.as_image(each, axes, newest) for each in seen]
    if entry.pixel_range:
        black, white = entry.pixel_range
    else:
        space = None if key is None else dict(images.leaves(env.observation_space)).get(key)
        black, white = 0, images.find_white(frames, space, key is None)
        if key is not None and not (entry.key or entry.axes):
            images.require_an_images_size(frames[0])
    places = np.arange(seen[0].size).reshape(seen[0].shape)
    is_plain = images.plain_axes(places.shape) and np.array_equal(
        images.as_image(places, axes, newest), images.as_image(places, None)
    )
    return {"black": black, "white": white} | ({} if is_plain else {"axes": axes, "newest": newest})


def _inspect(name: str, entry: Environment, code: str, observations: Observations) -> Tried:
    with guarded(name, "its start", entry.timeout_seconds):
        env = build(entry, code, entry.render)
        _check_kind(env, entry)
        observation = first_observation(env, 0)
        stack = next((each.stack_size for each in layers(env) if isinstance(each, FrameStackObservation)), None)
        key = None if entry.render else images.find_key(entry, observation, env.observation_space, stack)
    with guarded(name, "its start", entry.timeout_seconds):
        first, env = env, build(entry, code, rendered=key is None)
        _check_separate(first, env)
        first.close()
        observation = first_observation(env, 0)
        modes = env.metadata.get("render_modes", ["rgb_array"])
        if key is None and ("rgb_array" not in modes or np.ndim(env.render()) not in (2, 3)):
            raise UserError("neither its observations nor its render() give a grey or RGB image.")
    with guarded(name, "its start", entry.timeout_seconds):
        reading = _reading(env, entry, key, stack, *_sample_observations(env, key, observation))
    with guarded(name, "close()", entry.timeout_seconds), suppress(Exception):
        env.close()
    actions = env.action_space
    return Tried(
        entry=entry,
        observations=observations,
        code=code,
        modules=modules_hash(env, entry),
        source="render" if key is None else "observation",
        key=key or None,
        actions=actions.low.size if isinstance(actions, Box) else int(actions.n),
        continuous=isinstance(actions, Box),
        whole_actions=isinstance(actions, Box) and actions.low.dtype.kind != "f",
        repeats=True,
        **reading,
    )


def _episodes(name: str, tried: Tried, seed: int, length: int) -> Iterator[int]:
    """Yield a hash of the start of each episode of a new copy, with the same actions in every episode."""
    with closing(OwnEnv(name, tried, length)) as env:
        for number in range(_EPISODES):
            rng, over = stream("episodes"), False
            seen: list[Any] = [env.reset(seed=None if number else seed)[0].tobytes()]
            while not over:
                stack, reward, terminated, truncated, _ = env.step(random_action(env.action_space, rng))
                seen.append((stack.tobytes(), reward))
                over = terminated or truncated
            yield hash(tuple(seen))


def _ignores_seeds(name: str, tried: Tried, length: int) -> bool:
    """Whether the environment's episodes vary, but every new copy repeats the same ones whatever its seed."""
    # The copies run in sequence, since they may share a global generator.
    if next(_episodes(name, tried, 1, length)) != next(_episodes(name, tried, 2, length)):
        return False
    played = []
    for episode in _episodes(name, tried, 1, length):
        played.append(episode)
        if len(set(played)) == _DISTINCT_EPISODES:
            break
    return len(set(played)) > 1 and all(a == b for a, b in zip(played, _episodes(name, tried, 2, length), strict=False))


def _with_seeding(name: str, tried: Tried) -> Tried:
    """Choose how to seed the environment. Evaluation builds a new copy per episode, and `reset` may ignore seeds."""
    length = 8 if tried.repeats else _UNTIMED_STEPS
    if not _ignores_seeds(name, tried, length):
        return tried
    seeded = tried.model_copy(update={"seeding": "argument", "repeats": False})
    with suppress(UserError):  # the environment may not take a `seed` argument
        if "seed" not in tried.entry.arguments and not _ignores_seeds(name, seeded, length):
            return seeded
    return seeded.model_copy(update={"seeding": "skipping"})


def trial(file: Path | None, name: str, entry: Environment, code: str, observations: Observations, steps: int) -> Trial:
    """Step two copies in turn with the same random actions, as parallel evaluation does. One gets an extra reset."""
    tried = _inspect(name, entry, code, observations)
    one, other = (OwnEnv(name, tried, steps + 1) for _ in range(2))
    rng, weights = stream("trial"), observations.newest_frames(stream("sketch").standard_normal(observations.shape))
    over, repeats, error, started, ends, seen, rewards = True, True, None, 0, list[int](), list[float](), list[float]()
    frames, deadline = set[int](), time.monotonic() + _SECONDS
    try:
        other.reset(seed=steps)
        for step in range(steps):
            if over:
                started, stack = step, one.reset(seed=step)[0]
                repeats &= np.array_equal(stack, other.reset(seed=step)[0])
                frames.add(hash(observations.newest_frames(stack).tobytes()))
            action = random_action(one.action_space, rng)
            (stack, *outcome), (again, *other_outcome) = one.step(action), other.step(action)
            repeats &= np.array_equal(stack, again) and outcome == other_outcome
            if over := any([*outcome[1:3], *other_outcome[1:3]]):
                ends.append(step + 1 - started)
            frames.add(hash(observations.newest_frames(stack).tobytes()))
            seen.append(float((observations.newest_frames(stack) * weights).mean()))
            rewards.append(float(outcome[0]))  # type: ignore[arg-type]
            if len(seen) >= _UNTIMED_STEPS and len(frames) > 1 and time.monotonic() > deadline:
                break
        tried = _with_seeding(name, tried.model_copy(update={"repeats": bool(repeats)}))
    except UserError as failure:
        error, tried = str(failure), tried.model_copy(update={"repeats": bool(repeats)})
    # The tolerance covers a difference of one grey level in every pixel, as another renderer may give.
    sketches: list[Any] = [[4 / np.sqrt(observations.height * observations.width), *seen], [1e-4, *rewards], [0, *ends]]
    behaviour = Behaviour(exact=str(repeats), sketches=[each if repeats and not error else None for each in sketches])
    return Trial(tried, behaviour, ends, len(frames) > 1, error, len(seen))
