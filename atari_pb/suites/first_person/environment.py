"""The Gymnasium base class of the DMLab and ViZDoom environments."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np

from atari_pb.specs.task import Discrete
from atari_pb.suites.first_person.tasks import OBSERVATIONS, World


class WorldEnv(gymnasium.Env[np.ndarray, Any], ABC):
    """A first-person level, observed as one RGB frame. The level's time limit is a termination, as in the ATC study.

    The engine starts at the first reset, and so in the process that steps it. Neither engine has a frame for the end
    of an episode, so the previous frame is repeated.
    """

    def __init__(self, task: World, max_steps: int) -> None:
        assert isinstance(task.actions, Discrete)
        self.task, self._max_steps = task, max_steps
        self.observation_space = gymnasium.spaces.Box(0, 255, OBSERVATIONS.shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(task.actions.count)

    @abstractmethod
    def begin(self) -> np.ndarray:
        """Start an episode seeded from `np_random`, and return its first frame."""

    @abstractmethod
    def advance(self, action: int) -> tuple[float, np.ndarray | None]:
        """Take a step. Return the reward and the next frame, which is None if the episode is over."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._frame, self._steps = self.begin(), 0
        return self._frame.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, frame = self.advance(int(action))
        self._frame, self._steps = self._frame if frame is None else frame, self._steps + 1
        return self._frame.copy(), reward, frame is None, frame is not None and self._steps >= self._max_steps, {}
