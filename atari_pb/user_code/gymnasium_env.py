"""A user's Gymnasium environment, as one that gives stacks of frames and takes this package's actions."""

import faulthandler
import inspect
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import gymnasium
import numpy as np

from atari_pb.errors import UserError
from atari_pb.specs.environments import Environment, Tried
from atari_pb.user_code.hashing import code_hash, is_local, split_reference
from atari_pb.user_code.loading import load_from_file, neighbours_importable

_SHOWN_HEIGHT, _GRACE_SECONDS = 210, 10


@contextmanager
def guarded(name: str, doing: str, seconds: float) -> Iterator[None]:
    """Name the environment in whatever goes wrong. Native code that ignores the alarm has its process ended."""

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
        raise UserError(f"{file}, or a module that it imports, is no longer the code that this was started with.")
    return load_from_file(file, name)


def build(entry: Environment, code: str, rendered: bool) -> Any:
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame looks for a screen
        os.environ.setdefault(driver, "dummy")
    arguments: dict[str, Any] = {**entry.arguments, **({"render_mode": "rgb_array"} if rendered else {})}
    if entry.id:
        sys.path += {str(Path.cwd())} - {*sys.path}  # for MODULE:ID
        return gymnasium.make(entry.id, disable_env_checker=True, **arguments)
    file, name = split_reference(str(entry.make))
    function = _function(file, name, code)
    with neighbours_importable(file):
        env = function(**(arguments if "render_mode" in inspect.signature(function).parameters else entry.arguments))
    if not isinstance(env, gymnasium.Env):
        raise UserError(f"{entry.make} returned a {type(env).__name__}, and not a gymnasium.Env.")
    if rendered and env.render_mode is None:
        env.unwrapped.render_mode = "rgb_array"
    return env


def as_picture(value: Any) -> np.ndarray | None:
    """The value as (height, width, 1 or 3), or None if it has no such shape."""
    array = np.asarray(value) if hasattr(value, "__array__") else np.empty(0)
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim != 3 or not {array.shape[0], array.shape[2]} & {1, 3}:
        return None
    return array if array.shape[2] in (1, 3) else np.moveaxis(array, 0, 2)


class OwnEnv(gymnasium.Env[np.ndarray, Any]):
    """The user's environment is built at the first reset, and so in the process that steps it."""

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
        with guarded(self._name, "reset()", tried.entry.timeout_seconds):
            if self._env is None:
                self._env = build(tried.entry, tried.code, tried.source == "render")
            observation, _ = self._env.reset(seed=int(self.np_random.integers(2**31)))  # many take no larger seed
            frame = self._frame(observation)
        before = frame * np.uint8(observations.padding == "repeat")
        self._stack, self._steps = np.concatenate([*[before] * (observations.stack - 1), frame]), 0
        return self._stack.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        space, total = self._env.action_space, 0.0
        if self._tried.continuous:
            share = (np.reshape(action, space.shape) + 1) / 2
            action = (space.low + share * (space.high - space.low)).clip(space.low, space.high).astype(space.dtype)
        else:
            action = int(space.start + action)
        self._steps += 1
        with guarded(self._name, f"step {self._steps:,} of an episode", self._tried.entry.timeout_seconds):
            for _ in range(self._tried.entry.action_repeat):
                observation, reward, terminated, truncated, _ = self._env.step(action)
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
        given = self._env.render() if tried.source == "render" else observation[tried.key] if tried.key else observation
        self._shape, picture = self._shape or np.shape(given), as_picture(given)
        if picture is None or np.shape(given) != self._shape:
            raise UserError(f"its picture changed its shape from {self._shape} to {np.shape(given)}.")
        if picture.dtype != np.uint8 or tried.white != 255:
            if not 0 <= picture.min() <= picture.max() <= 1.001 * tried.white:
                raise UserError(
                    f"its pixels go from {picture.min():g} to {picture.max():g}, and were taken to go from 0 to "
                    f"{tried.white}. Give bytes, or set `render: true` if its observations are no pictures."
                )
            picture = np.rint(picture * np.float32(255 / tried.white)).astype(np.uint8)
        self._picture = picture = np.ascontiguousarray(picture)
        if picture.shape[2] > wanted.channels:
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        frame = np.atleast_3d(cv2.resize(picture, (wanted.width, wanted.height), interpolation=cv2.INTER_AREA))
        return np.broadcast_to(np.moveaxis(frame, 2, 0), (wanted.channels, wanted.height, wanted.width))

    def render(self) -> Any:
        height, width, _ = self._picture.shape
        size = (round(width * _SHOWN_HEIGHT / height), _SHOWN_HEIGHT)
        return cv2.resize(self._picture.take(range(3), axis=2, mode="wrap"), size, interpolation=cv2.INTER_AREA)

    def close(self) -> None:
        if self._env is not None:
            with guarded(self._name, "close()", self._tried.entry.timeout_seconds):
                self._env.close()
        self._env = None
