"""Prioritised n-step replay that stores each frame once."""

from dataclasses import dataclass

import numpy as np

from atari_pb.specs.task import Observations

_BLOCK = 256


class Priorities:
    """Weights in blocks with their sums: two cumulative sums find an item, with no loop over the levels of a tree."""

    def __init__(self, size: int) -> None:
        self.values = np.zeros(-(-size // _BLOCK) * _BLOCK)
        self._blocks = self.values.reshape(-1, _BLOCK)
        self._sums = np.zeros(len(self._blocks))

    def set(self, items: np.ndarray, values: np.ndarray | float) -> None:
        self.values[items] = values
        touched = np.unique(items // _BLOCK)
        self._sums[touched] = self._blocks[touched].sum(1)

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The items at these shares of the total weight. An item of weight 0 is never found."""
        edges = np.concatenate([[0.0], np.cumsum(self._sums)])
        points = np.minimum(shares * edges[-1], np.nextafter(edges[-1], 0))
        blocks = np.searchsorted(edges, points, side="right") - 1
        inside = np.cumsum(self._blocks[blocks], axis=1)
        points = np.minimum(points - edges[blocks], np.nextafter(inside[:, -1], 0))
        return blocks * _BLOCK + (inside <= points[:, None]).sum(1)


@dataclass
class Sample:
    slots: np.ndarray
    next_slots: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    weights: np.ndarray


class Replay:
    """A ring of observations. Call `observe` for each, and `act` for each step taken from the newest.

    A step has priority 0, and so cannot be drawn, until its n rewards and the observation after them are stored.
    """

    def __init__(self, capacity: int, observations: Observations, n_step: int, gamma: float) -> None:
        self.capacity, self._observations, self._n_step, self._gamma = capacity, observations, n_step, gamma
        self._arrays: dict[str, np.ndarray] = {
            "frames": np.zeros((capacity, *observations.frame_shape), np.uint8),
            "depths": np.zeros(capacity, np.int8),  # how many frames of the stack are not padding
            "actions": np.zeros(capacity, np.int64),
            "returns": np.zeros(capacity, np.float32),
            "discounts": np.zeros(capacity, np.float32),
            "next_slots": np.zeros(capacity, np.int64),
        }
        self._priorities = Priorities(capacity)
        self._waiting: list[int] = []
        self._highest = 1.0
        self.observed = 0

    @property
    def newest(self) -> int:
        return (self.observed - 1) % self.capacity

    def observe(self, frame: np.ndarray, stack_cleared: bool) -> None:
        depth = 1 if stack_cleared else min(self._observations.stack, self._arrays["depths"][self.newest] + 1)
        self.observed += 1
        slot = self.newest
        # In a full ring this also takes away the history of the oldest steps.
        self._priorities.set(np.arange(slot, slot + self._observations.stack) % self.capacity, 0.0)
        self._arrays["frames"][slot], self._arrays["depths"][slot] = frame, depth
        if len(self._waiting) == self._n_step:
            self._release(1, bootstrap=True)

    def act(self, action: int, reward: float, terminal: bool) -> None:
        """`terminal` means that no later reward counts."""
        slot = self.newest
        self._arrays["actions"][slot], self._arrays["returns"][slot], self._arrays["discounts"][slot] = action, 0, 1
        self._waiting.append(slot)
        self._arrays["returns"][self._waiting] += self._arrays["discounts"][self._waiting] * reward
        self._arrays["discounts"][self._waiting] *= self._gamma
        if terminal:
            self._release(len(self._waiting), bootstrap=False)

    def truncate(self) -> None:
        """The episode stops at the newest observation, but the game was not over: bootstrap from there."""
        self._release(len(self._waiting), bootstrap=True)

    def _release(self, count: int, bootstrap: bool) -> None:
        slots, self._waiting = np.array(self._waiting[:count], np.int64), self._waiting[count:]
        self._arrays["next_slots"][slots] = self.newest
        if not bootstrap:
            self._arrays["discounts"][slots] = 0
        self._priorities.set(slots, self._highest)

    def stacks(self, slots: np.ndarray) -> np.ndarray:
        ages, depths = np.arange(self._observations.stack)[::-1], self._arrays["depths"][slots, None]
        stacks = self._arrays["frames"][(slots[:, None] - np.minimum(ages, depths - 1)) % self.capacity]
        if self._observations.padding == "black":
            stacks[ages >= depths] = 0
        return stacks.reshape(len(slots), *self._observations.shape)

    def sample(self, size: int, correction: float, rng: np.random.Generator) -> Sample:
        """One draw from each of `size` equal parts of the total priority."""
        slots = self._priorities.find((np.arange(size) + rng.random(size)) / size)
        priorities = self._priorities.values[slots]
        weights = (priorities.min() / priorities) ** correction
        fields = (self._arrays[name][slots] for name in ("next_slots", "actions", "returns", "discounts"))
        return Sample(slots, *fields, weights=weights.astype(np.float32))  # type: ignore[misc]

    def prioritise(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._priorities.set(slots, priorities)
        self._highest = max(self._highest, float(priorities.max()))

    def state(self) -> dict[str, np.ndarray]:
        filled = min(self.observed, self.capacity)
        return {name: array[:filled] for name, array in self._arrays.items()} | {
            "priorities": self._priorities.values[:filled],
            "waiting": np.array(self._waiting, np.int64),
            "highest": np.array([self._highest]),
            "observed": np.array([self.observed]),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for name, array in self._arrays.items():
            array[: len(state[name])] = state[name]
        self._priorities.set(np.arange(len(state["priorities"])), state["priorities"])
        self._waiting = state["waiting"].tolist()
        self._highest, self.observed = float(state["highest"][0]), int(state["observed"][0])
