"""Segments: a fixed number of steps of an Atari game, from a state in the middle of an episode."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from ale_py import ALEInterface, ALEState

from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.base import Start

_FRAMES_TO_STICK = 16


def save_state(env: AtariEnv) -> bytes:
    """Serialise the console's state, including the random generator of sticky actions."""
    return env.ale.cloneState(include_rng=True).serialize()


@lru_cache(maxsize=2)
def _idle_consoles(spec: EmulatorSpec, roms: Path | None) -> list[tuple[ALEInterface, Any]]:
    """Return the game's pool of idle consoles and their action sets. Loading a ROM takes as long as 250 steps."""
    return []


class SegmentEnv(AtariEnv):
    """An Atari game whose episodes begin at `start`, whatever the seed, and end after `steps` or at game over."""

    def __init__(self, spec: EmulatorSpec, start: Start, steps: int, roms: Path | None = None) -> None:
        super().__init__(spec.game, spec.preset, mode=spec.mode, max_steps=steps, roms=roms)
        self._start, self._console_key = start, (spec, roms)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if self._ale is None and (idle := _idle_consoles(*self._console_key)):
            self._ale, self._joystick = idle.pop()
        _, info = super().reset()
        for _ in range(_FRAMES_TO_STICK):  # a saved state omits the last action, which sticky actions may repeat
            self.ale.act(self._joystick[self._start.last_action])
        self.ale.restoreState(ALEState(self._start.state))
        self._lives, self._stack[:] = self.ale.lives(), self._start.stack
        return self._stack.copy(), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        stack, reward, terminated, truncated, info = super().step(action)
        return stack, reward, terminated or truncated, False, info

    def close(self) -> None:
        if self._ale is not None:
            _idle_consoles(*self._console_key).append((self._ale, self._joystick))
        super().close()
