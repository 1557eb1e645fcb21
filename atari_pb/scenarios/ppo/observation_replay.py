"""A replay of the latest observations of several environments, from which runs of consecutive ones are drawn."""

import numpy as np

from atari_pb.data.windows import Windows
from atari_pb.errors import UserError
from atari_pb.specs.task import Observations


class ObservationReplay:
    """A ring over time that stores each frame once. No window spans two episodes."""

    def __init__(self, capacity: int, environments: int, observations: Observations) -> None:
        self._times, self._observations = capacity // environments, observations
        self._frames = np.zeros((self._times, environments, *observations.frame_shape), np.uint8)
        self._ages = np.zeros((self._times, environments), np.int32)
        self._added = 0

    def add(self, stacks: np.ndarray, ages: np.ndarray) -> None:
        """`ages` are the steps since each stack was cleared."""
        slot = self._added % self._times
        self._frames[slot], self._ages[slot] = self._observations.newest_frames(stacks), ages
        self._added += 1

    def sample(self, size: int, ahead: int, rng: np.random.Generator) -> Windows:
        """Windows with the stacks from t to t + `ahead`."""
        stack = self._observations.stack
        oldest = max(0, self._added - self._times + stack - 1)
        ends = np.arange(oldest + ahead, self._added)
        places, environments = np.nonzero(self._ages[ends % self._times] >= ahead)
        if not len(places):
            raise UserError(
                f"The replay holds no {ahead + 1} steps of one episode. "
                "Raise atc_study.online's contrast_from or replay_size, or shorten its sequence."
            )
        drawn = rng.integers(len(places), size=size)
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

    def state(self) -> dict[str, np.ndarray]:
        filled = min(self._added, self._times)
        return {"frames": self._frames[:filled], "ages": self._ages[:filled], "added": np.array([self._added])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        filled = len(state["ages"])
        self._frames[:filled], self._ages[:filled], self._added = state["frames"], state["ages"], int(state["added"][0])
