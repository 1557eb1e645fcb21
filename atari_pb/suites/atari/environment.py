"""One Atari game as a Gymnasium environment."""

import copy
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface

from atari_pb.errors import unknown_name
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites.atari.console import FRAME_SKIP, console_seed, play_step, power_on, rom_path
from atari_pb.suites.atari.games import DQN_REPLAY_STEP_LIMIT, FRAME_SHAPE, STACK, find_game
from atari_pb.suites.atari.presets import PRESETS
from atari_pb.suites.atari.resize import Shrinker, shrink_with_opencv

_STACKS = gymnasium.spaces.Box(0, 255, (STACK, *FRAME_SHAPE), np.uint8)
"""The observation space. All environments share its bounds, which take 100 kB, since a job may have thousands."""


class AtariEnv(gymnasium.Env[np.ndarray, Any]):
    """An Atari game. Observations are the last four grey frames, oldest first. Rewards are not clipped.

    When the game's score counter wraps around, the reward is corrected to the points really earned.
    Actions are indices into ALE's minimal set; where the preset removes NOOP, they start at 1.
    `mode` is an index into the game's list of modes. `roms` is a folder of ROMs to prefer to ale-py's.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    portable = True
    """If false, use OpenCV's resizing and ALE's Q*bert lives, which vary by processor. Older action logs need this."""

    def __init__(
        self,
        game: str,
        preset: str = "dopamine",
        *,
        mode: int | None = None,
        max_steps: int = DQN_REPLAY_STEP_LIMIT,
        roms: Path | str | None = None,
        render_mode: str | None = None,
    ) -> None:
        if preset not in PRESETS:
            raise unknown_name("emulator preset", preset, PRESETS)
        self.game = find_game(game)
        self.rom = rom_path(self.game, roms)
        self.render_mode = render_mode
        self._preset, self._mode, self._max_steps = PRESETS[preset], mode, max_steps
        self.actions = range(int(self.game.name in self._preset.games_without_noop), self.game.actions.count)
        self.action_space = gymnasium.spaces.Discrete(len(self.actions), start=self.actions.start)
        self.observation_space = copy.copy(_STACKS)
        self._ale: ALEInterface | None = None
        self._shrink = Shrinker()

    @classmethod
    def from_spec(cls, spec: EmulatorSpec, roms: Path | None = None) -> Self:
        return cls(spec.game, spec.preset, mode=spec.mode, max_steps=spec.max_steps, roms=roms)

    @property
    def ale(self) -> ALEInterface:
        if self._ale is None:
            raise gymnasium.error.ResetNeeded("Call reset() first.")
        return self._ale

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._ale is None:  # ALE takes a seed only with a ROM
            self._ale = power_on(
                self.rom, self._preset.sticky_probability, console_seed(seed), self._mode, portable=self.portable
            )
            self._joystick = self._ale.getMinimalActionSet()
        self._start_game()
        self._steps, self._lives = 0, self.ale.lives()
        self._stack = np.zeros((STACK, *FRAME_SHAPE), np.uint8)
        self._push(self.ale.getScreenGrayscale())
        return self._stack.copy(), {"life_lost": False, "return_ends": False, "stack_cleared": True}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if int(action) not in self.actions:
            raise ValueError(f"{self.game.name} has actions {self.actions[0]} to {self.actions[-1]}, not {action}.")
        ale = self.ale
        screen, reward = play_step(ale, self.game.name, [self._joystick[int(action)]] * FRAME_SKIP)

        life_lost = 0 < ale.lives() < self._lives and not ale.game_over()
        self._lives = ale.lives()
        cleared = life_lost and self._preset.clear_stack_on_life_loss
        if cleared:
            ale.act(Action.NOOP)
            screen = ale.getScreenGrayscale()
            self._stack[:] = 0
        self._push(screen)
        self._steps += 1
        terminated = ale.game_over()
        truncated = not terminated and self._steps >= self._max_steps
        info = {"life_lost": life_lost, "return_ends": life_lost, "stack_cleared": cleared}
        return self._stack.copy(), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.ale.getScreenRGB() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._ale = None

    def _start_game(self) -> None:
        fewest, most = self._preset.noop_frames
        self.ale.reset_game()
        for _ in range(self.np_random.integers(fewest, most + 1)):
            self.ale.act(Action.NOOP)
        if self._preset.fire_on_reset and Action.FIRE in self._joystick:
            for _ in range(FRAME_SKIP):  # sticky actions may drop a single frame
                self.ale.act(Action.FIRE)

    def _push(self, screen: np.ndarray) -> None:
        self._stack[:-1] = self._stack[1:]
        bilinear = self._preset.bilinear_resize
        self._stack[-1] = (
            shrink_with_opencv(screen, bilinear) if bilinear or not self.portable else self._shrink(screen)
        )
