"""A replay buffer of several environments' latest observations, which samples them in consecutive sequences."""

import numpy as np

from atari_pb.data.windows import Windows
from atari_pb.errors import UserError
from atari_pb.scenarios.ppo import PRIORITY_STEPS
from atari_pb.specs.task import Observations

_PRIORITY_DISCOUNT = 0.99


class ObservationReplay:
    """A ring buffer that stores each frame once. No sampled window spans two episodes.

    With `prioritised`, an anchor at step t has weight 1 + sum_{i < 100} 0.99^i |r_{t+i}|, over its episode's rewards r.
    """

    def __init__(self, capacity: int, environments: int, observations: Observations, prioritised: bool = False) -> None:
        self._times, self._observations = capacity // environments, observations
        self._frames = np.zeros((self._times, environments, *observations.frame_shape), np.uint8)
        self._ages = np.zeros((self._times, environments), np.int32)
        self.priorities = np.ones((self._times, environments), np.float32) if prioritised else None
        self._added = 0

    def add(self, stacks: np.ndarray, ages: np.ndarray) -> None:
        """Add each environment's newest frame. `ages` counts the steps since each stack was cleared."""
        slot = self._added % self._times
        self._frames[slot], self._ages[slot] = self._observations.newest_frames(stacks), ages
        if self.priorities is not None:
            self.priorities[slot] = 1
        self._added += 1

    def reward(self, rewards: np.ndarray) -> None:
        """Add the latest step's rewards to the priorities of the episode's preceding anchors."""
        if self.priorities is not None:
            back = np.arange(min(PRIORITY_STEPS, self._added, self._times))
            slots = (self._added - 1 - back) % self._times
            same_episode = back[:, None] <= self._ages[slots[0]]
            self.priorities[slots] += _PRIORITY_DISCOUNT ** back[:, None] * np.abs(rewards) * same_episode

    def sample(self, size: int, ahead: int, rng: np.random.Generator) -> Windows:
        """Sample `size` windows, each with the stacks from t to t + `ahead`."""
        stack = self._observations.stack
        oldest = max(0, self._added - self._times + stack - 1)
        unfinished = 0 if self.priorities is None else max(0, PRIORITY_STEPS - ahead)  # these may gain weight
        ends = np.arange(oldest + ahead, self._added - unfinished)
        places, environments = np.nonzero(self._ages[ends % self._times] >= ahead)
        if len(places) < (1 if self.priorities is None else size):
            raise UserError(
                f"The replay holds too few sequences of {ahead + 1} steps within one episode. "
                "Raise the study's online contrast_from or replay_size, or shorten its sequence."
            )
        if self.priorities is None:
            drawn = rng.integers(len(places), size=size)
        else:
            weights = self.priorities[(ends[places] - ahead) % self._times, environments].astype(float)
            drawn = rng.choice(len(places), size, replace=False, p=weights / weights.sum())
        ends, environments = ends[places[drawn], None], environments[drawn, None]
        back = np.arange(ahead + stack - 1, -1, -1)
        ages = self._ages[ends % self._times, environments]
        frames = self._frames[(ends - np.minimum(back, ages)) % self._times, environments]
        if self._observations.padding == "black":
            frames[back > ages] = 0
        nothing, zeros = np.empty((size, 0), np.float32), np.zeros(size, np.float32)
        return Windows(
            stack, np.zeros(size, np.int64), frames, nothing.astype(np.int64), nothing, nothing, zeros, zeros
        )

    def _columns(self) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {"frames": self._frames, "ages": self._ages}
        columns |= {} if self.priorities is None else {"priorities": self.priorities}
        return {name: column[: self._added] for name, column in columns.items()}

    def state(self) -> dict[str, np.ndarray]:
        return self._columns() | {"added": np.array([self._added])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self._added = int(state["added"][0])
        for name, column in self._columns().items():
            column[:] = state[name]
