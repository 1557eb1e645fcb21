"""One Atari game observed through the console's RAM, which avoids the cost of processing screens."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.task import RAM
from atari_pb.suites.atari.console import FRAME_SKIP, console_seed, power_on, rom_path
from atari_pb.suites.atari.games import ALL_GAMES
from atari_pb.suites.atari.presets import PRESETS
from atari_pb.suites.atari.score_counters import points_earned


class RamEnv(gymnasium.Env[np.ndarray, Any]):
    """Gives the same episodes as `AtariEnv` for the same seed and actions. The first reset must have a seed."""

    def __init__(self, spec: EmulatorSpec, roms: Path | None = None) -> None:
        assert spec.preset == "dopamine", "other presets add actions of their own"
        self._spec, self._rom = spec, rom_path(ALL_GAMES[spec.game], roms)
        self.action_space = gymnasium.spaces.Discrete(ALL_GAMES[spec.game].actions.count)
        self.observation_space = gymnasium.spaces.Box(0, 255, RAM.shape, np.uint8)
        self._stack = np.zeros(RAM.shape, np.uint8)
        self._before, self._now = self._stack[:, 0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            sticky_probability = PRESETS[self._spec.preset].sticky_probability
            self._ale = power_on(self._rom, sticky_probability, console_seed(seed), self._spec.mode, FRAME_SKIP)
            self._joystick = self._ale.getMinimalActionSet()
        self._ale.reset_game()
        self._steps, self._lives = 0, self._ale.lives()
        self._stack[:] = self._ale.getRAM()
        return self._stack.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, lives = self._ale, self._lives
        reward = points_earned(self._spec.game, ale.act(self._joystick[action]))
        self._before[:] = self._now
        ale.getRAM(self._now)
        self._steps, self._lives, terminated = self._steps + 1, ale.lives(), ale.game_over()
        truncated = not terminated and self._steps >= self._spec.max_steps
        return self._stack.copy(), float(reward), terminated, truncated, {"return_ends": 0 < self._lives < lives}
