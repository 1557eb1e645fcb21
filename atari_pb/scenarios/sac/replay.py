"""A replay buffer of one-step transitions that stores each frame, or each feature map, once."""

from typing import NamedTuple

import numpy as np

from atari_pb.data.slice_file import SliceWriter, Transitions


class Sample(NamedTuple):
    items: np.ndarray
    """Shape (N, stack + 1, ...). `items[:, :-1]` is the observation, and `items[:, 1:]` is its successor."""
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray


class Replay:
    """A ring buffer of observations and the actions taken. An episode's last observation has a slot with no action."""

    def __init__(self, capacity: int, item: np.ndarray, stack: int, black_padding: bool, actions: int) -> None:
        """`item` has the shape and the type of a frame or a feature map."""
        self._capacity, self._stack, self._black = capacity, stack, black_padding
        self._items = np.zeros((capacity, *item.shape), item.dtype)
        self._actions, self._rewards = np.zeros((capacity, actions), np.float32), np.zeros(capacity, np.float32)
        self._ages = np.zeros(capacity, np.int32)
        self._acted, self._terminals = np.zeros(capacity, bool), np.zeros(capacity, bool)
        self.added = 0

    def observe(self, item: np.ndarray, first: bool) -> None:
        slot = self.added % self._capacity
        self._items[slot], self._ages[slot], self._acted[slot] = item, 0 if first else self._ages[slot - 1] + 1, False
        self.added += 1

    def act(self, action: np.ndarray, reward: float, terminal: bool) -> None:
        """Record the action taken on the latest observation. Call `observe` again before the next `sample`."""
        slot = (self.added - 1) % self._capacity
        self._actions[slot], self._rewards[slot] = action, reward
        self._terminals[slot], self._acted[slot] = terminal, True

    def sample(self, size: int, rng: np.random.Generator) -> Sample:
        oldest = 0 if self.added <= self._capacity else self.added - self._capacity + self._stack - 1
        times = rng.integers(oldest, self.added - 1, size)
        while (again := ~self._acted[times % self._capacity]).any():
            times[again] = rng.integers(oldest, self.added - 1, again.sum())
        slots, back = times % self._capacity, np.arange(self._stack - 1, -2, -1)
        ages = self._ages[slots, None]
        items = self._items[(times[:, None] - np.minimum(back, ages)) % self._capacity]
        if self._black:
            items[back > ages] = 0
        return Sample(items, self._actions[slots], self._rewards[slots], self._terminals[slots])

    def as_slice(self, game: str) -> SliceWriter:
        """Return the buffer's transitions as a slice to save. The buffer must not have wrapped around."""
        assert self.added <= self._capacity
        writer, acted = SliceWriter(game), np.flatnonzero(self._acted)
        for rows in np.array_split(acted, -(-len(acted) // 1000)):
            truncated = ~self._acted[rows + 1] & ~self._terminals[rows] & (rows + 2 < self.added)
            fields = (self._items, self._actions, self._rewards, self._terminals)
            writer.add(Transitions(*(field[rows] for field in fields), truncations=truncated))  # type: ignore[misc]
        return writer

    def _columns(self) -> dict[str, np.ndarray]:
        names = ("items", "actions", "rewards", "ages", "acted", "terminals")
        return {name: getattr(self, f"_{name}")[: self.added] for name in names}

    def state(self) -> dict[str, np.ndarray]:
        return self._columns() | {"added": np.array([self.added])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.added = int(state["added"][0])
        for name, column in self._columns().items():
            column[:] = state[name]
