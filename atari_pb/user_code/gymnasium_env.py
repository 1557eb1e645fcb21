"""Wrapping a user's Gymnasium environment, so that it gives frame stacks and takes this package's actions."""

import faulthandler
import inspect
import math
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import gymnasium
import numpy as np

from atari_pb.errors import UserError
from atari_pb.specs.environments import SKIPPED_EPISODES, Environment, Tried
from atari_pb.specs.jobs import digest
from atari_pb.user_code.hashing import code_hash, is_local, local_modules, module_hash, split_reference
from atari_pb.user_code.images import as_image, leaves
from atari_pb.user_code.loading import load_from_file, neighbours_importable

_SHOWN_HEIGHT, _GRACE_SECONDS = 210, 10
_OLD_API = (
    "If it has the API of Gym before 0.26, wrap it in shimmy.GymV21CompatibilityV0, or else in GymV26CompatibilityV0."
)
_UNCHANGED = set[str]()
"""The module hashes that this process has verified to be unchanged since planning."""


@contextmanager
def guarded(name: str, doing: str, seconds: float) -> Iterator[None]:
    """Apply a timeout, and name the environment in any error. If native code ignores the alarm, end the process."""

    def ring(*_: object) -> None:
        raise TimeoutError(f"no answer in {seconds:g} seconds. If it is only slow, raise its timeout_seconds")

    if alarm := threading.current_thread() is threading.main_thread():
        before = signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, seconds)
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
    try:
        yield
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_local(Path(frame.filename))]
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise UserError(f"The environment {name} failed in {doing}: {cause}{where}") from error
    finally:
        faulthandler.cancel_dump_traceback_later()
        if alarm:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before or signal.SIG_DFL)


@cache
def _function(file: Path, name: str, code: str) -> Any:
    if code_hash(file) != code:
        raise UserError(f"{file}, or a module that it imports, has changed since this run was planned.")
    return load_from_file(file, name)


def build(entry: Environment, code: str, rendered: bool, seed: int | None = None) -> Any:
    # Stop pygame from looking for a screen. Use `offscreen`, since highway-env draws nothing under SDL's `dummy`.
    for variable, driver in (("SDL_VIDEODRIVER", "offscreen"), ("SDL_AUDIODRIVER", "dummy")):
        os.environ.setdefault(variable, driver)
    arguments: dict[str, Any] = {**entry.arguments, **({} if seed is None else {"seed": seed})}
    render_mode: dict[str, Any] = {"render_mode": "rgb_array"} if rendered else {}
    if entry.id:
        sys.path += {str(Path.cwd())} - {*sys.path}  # for MODULE:ID
        import_module("ale_py")  # which registers its ids
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # bytecode may miss a quick edit
        try:
            return gymnasium.make(entry.id, disable_env_checker=True, **arguments | render_mode)
        finally:
            sys.dont_write_bytecode = before
    file, name = split_reference(str(entry.make))
    function = _function(file, name, code)
    with neighbours_importable(file):
        env = function(**arguments | (render_mode if "render_mode" in inspect.signature(function).parameters else {}))
    if not isinstance(env, gymnasium.Env):
        hint = f" {_OLD_API}" if hasattr(env, "reset") and not hasattr(env, "num_envs") else ""
        raise UserError(f"{entry.make} returned a {type(env).__name__}, and not a gymnasium.Env.{hint}")
    if rendered and env.render_mode is None:
        env.unwrapped.render_mode = "rgb_array"
    return env


def layers(env: Any) -> list[Any]:
    """List the environment's wrappers, outermost first, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _modules(env: Any, entry: Environment) -> tuple[str, ...]:
    """Name the modules that register and define the environment."""
    names = {kind.__module__ for layer in layers(env) for kind in type(layer).__mro__}
    creator = getattr(env.unwrapped.spec, "entry_point", None)
    names.add(creator.partition(":")[0] if isinstance(creator, str) else getattr(creator, "__module__", ""))
    return tuple(sorted({*names, (entry.id or "").rpartition(":")[0]}))


def modules_hash(env: Any, entry: Environment) -> str:
    """Hash the environment's user code that the `make` file does not import statically. Return "" if there is none."""
    file = split_reference(entry.make)[0] if entry.make else None
    covered = {file.resolve(), *local_modules(file).values()} if file else set()
    loaded = (sys.modules.get(name) for name in _modules(env, entry))
    hashes = {each.__name__: module_hash(each, covered) for each in loaded if each}
    return digest(own) if (own := {name: each for name, each in hashes.items() if each}) else ""


def first_observation(env: Any, seed: int) -> Any:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise UserError(f"{error}. {_OLD_API}") from None
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise UserError(f"its reset() does not return an observation and a dict. {_OLD_API}")
    return result[0]


def outcome_of(env: Any, action: Any) -> tuple[Any, Any, bool, bool]:
    if len(result := env.step(action)) != 5:
        raise UserError(f"its step() returns {len(result)} values, and not 5. {_OLD_API}")
    return result[:4]


class OwnEnv(gymnasium.Env[np.ndarray, Any]):
    """A wrapper that builds a user's environment at the first reset, in the process that will step it."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, name: str, tried: Tried, max_steps: int) -> None:
        self._name, self._tried, self._max_steps = name, tried, max_steps
        self.observation_space = gymnasium.spaces.Box(0, 255, tried.observations.shape, np.uint8)
        box = gymnasium.spaces.Box(-1, 1, (tried.actions,))
        self.action_space = box if tried.continuous else gymnasium.spaces.Discrete(tried.actions)
        self._env: Any = None
        self._shape: tuple[int, ...] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        tried, observations = self._tried, self._tried.observations
        if tried.failure:
            raise UserError(tried.failure)
        seed = int(self.np_random.integers(2**31))  # many environments accept no larger seed
        for _ in range(1 + (seed % SKIPPED_EPISODES if self._env is None and tried.seeding == "skipping" else 0)):
            with guarded(self._name, "reset()", tried.entry.timeout_seconds):
                self._env = self._built(seed) if self._env is None else self._env
                frame = self._frame(first_observation(self._env, seed))
        before = frame * np.uint8(observations.padding == "repeat")
        self._stack, self._steps = np.concatenate([*[before] * (observations.stack - 1), frame]), 0
        return self._stack.copy(), {}

    def _built(self, seed: int) -> Any:
        tried = self._tried
        env = build(tried.entry, tried.code, tried.source == "render", seed if tried.seeding == "argument" else None)
        if tried.modules and tried.modules not in _UNCHANGED:
            if modules_hash(env, tried.entry) != tried.modules:
                raise UserError("its modules have changed since this run was planned.")
            _UNCHANGED.add(tried.modules)
        return env

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        space, total = self._env.action_space, 0.0
        if self._tried.continuous:
            share = (np.reshape(action, space.shape) + 1) / 2
            if self._tried.whole_actions:  # each whole number gets an equal part of the range
                action = np.floor(space.low + share * (space.high.astype(float) - space.low + 1))
            else:
                action = space.low + share * (space.high - space.low)
            action = np.asarray(action.clip(space.low, space.high), space.dtype)
        else:
            action = int(space.start + action)
        self._steps += 1
        with guarded(self._name, f"step {self._steps:,} of an episode", self._tried.entry.timeout_seconds):
            for _ in range(self._tried.entry.action_repeat):
                observation, reward, terminated, truncated = outcome_of(self._env, action)
                if not math.isfinite(total := total + np.asarray(reward, float).item()):
                    raise UserError(f"it gave a reward of {reward}.")
                if terminated or truncated:
                    break
            frame = self._frame(observation)
        self._stack = np.concatenate([self._stack[len(frame) :], frame])
        truncated = not terminated and (truncated or self._steps >= self._max_steps)
        return self._stack.copy(), total, bool(terminated), bool(truncated), {}

    def _frame(self, observation: Any) -> np.ndarray:
        tried, wanted = self._tried, self._tried.observations
        given = np.asarray(
            self._env.render() if tried.source == "render" else dict(leaves(observation))[tried.key or ""]
        )
        self._shape = self._shape or given.shape
        if given.shape != self._shape:
            raise UserError(f"its image changed its shape from {self._shape} to {given.shape}.")
        image, span = as_image(given, tried.axes, tried.newest), tried.white - tried.black
        if image.dtype != np.uint8 or (tried.black, tried.white) != (0, 255):
            if not tried.black <= image.min() <= image.max() <= tried.white + span / 1000:
                raise UserError(
                    f"its pixels go from {image.min():g} to {image.max():g}, but were assumed to go from "
                    f"{tried.black:g} to {tried.white:g}. Set `pixel_range`, or `render: true` if they are not pixels."
                )
            image = np.rint((image - np.float32(tried.black)) * np.float32(255 / span)).astype(np.uint8)
        self._image = image = np.ascontiguousarray(image)
        if image.shape[2] > wanted.channels:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        frame = np.atleast_3d(cv2.resize(image, (wanted.width, wanted.height), interpolation=cv2.INTER_AREA))
        return np.broadcast_to(np.moveaxis(frame, 2, 0), (wanted.channels, wanted.height, wanted.width))

    def render(self) -> Any:
        height, width, _ = self._image.shape
        size = (round(width * _SHOWN_HEIGHT / height), _SHOWN_HEIGHT)
        return cv2.resize(self._image.take(range(3), axis=2, mode="wrap"), size, interpolation=cv2.INTER_AREA)

    def close(self) -> None:
        if self._env is not None:
            with guarded(self._name, "close()", self._tried.entry.timeout_seconds):
                self._env.close()
        self._env = None
