"""Cutting slices into the windows that objectives train on. No window or stack spans two episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.specs.task import Box, TaskSpec


@dataclass(frozen=True)
class Window:
    """The contents of one training sample, in steps from its first step t. Rewards are clipped as the task says."""

    stacks: tuple[int, ...] = (0,)
    """The steps whose stacks of frames are needed."""
    actions: int = 0
    """The number of actions from step t on. `rewards` and `returns_to_go` are counted in the same way."""
    rewards: int = 0
    returns_to_go: int = 0
    n_step: int = 0
    """If positive, the sample has the discounted sum of n rewards, and the discount for the stack at t + n.

    Only that stack may lie past a game over, in which case the discount is 0.
    """
    gamma: float = 0.99

    def __post_init__(self) -> None:
        if not self.stacks or min(*self.stacks, self.actions, self.rewards, self.returns_to_go, self.n_step) < 0:
            raise UserError(f"{self} needs at least one stack, and no negative steps. Check the method's settings.")

    @property
    def needs(self) -> tuple[str, ...]:
        """The fields that the data must have besides frames."""
        needed = {"actions": self.actions, "rewards": self.rewards or self.returns_to_go or self.n_step}
        return tuple(field for field, count in needed.items() if count)

    def reach(self, game_over: bool) -> int:
        """Return the number of transitions that must follow t. `game_over` is false for a truncated episode."""
        stacks = [step for step in self.stacks if step != self.n_step]
        bootstrap = 0 if game_over else self.n_step
        return max(bootstrap, *stacks, self.actions - 1, self.rewards - 1, self.returns_to_go - 1)


@dataclass
class Windows:
    """A batch of windows. The stack at step k is `frames[:, k : k + stack]`.

    `frames` is (N, T, height, width) where frames are grey, as Atari's are, and (N, T, 3, height, width) in colour.
    """

    stack: int
    games: np.ndarray
    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    returns_to_go: np.ndarray
    n_step_return: np.ndarray
    discount: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> "Windows":
        return Windows(self.stack, *(field[rows] for field in vars(self).values() if isinstance(field, np.ndarray)))


class WindowSampler:
    """An index of every window in the slices, game by game. It stores one entry per episode, not per transition.

    `task` may be any task of the slices' suite. Frames are decompressed up front if they fit in `unpack_gb`.
    """

    def __init__(
        self, slices: Sequence[Slice], window: Window, task: TaskSpec, games: Sequence[str] = (), unpack_gb: float = 0.0
    ) -> None:
        self.window, self._task = window, task
        for piece in slices:
            piece.require(*window.needs)
            if piece.frames.shape[1:] != task.observations.frame_shape:
                raise UserError(
                    f"{piece.path} has frames of {piece.frames.shape[1:]}, not {task.observations.frame_shape}."
                )
        self.games = tuple(games or sorted({piece.game for piece in slices}))
        self._slices = sorted(slices, key=lambda piece: self.games.index(piece.game))
        self._game_numbers = np.array([self.games.index(piece.game) for piece in self._slices])
        fits = sum(math.prod(piece.frames.shape) for piece in slices) <= unpack_gb * 1e9
        self._unpacked = [piece.frames[:] for piece in self._slices] if fits else None

        episodes, counts = [], []
        for number, piece in enumerate(self._slices):
            for rows in piece.episodes():
                if window.returns_to_go and rows.stop == len(piece) and piece.tail_return is None:
                    continue  # its returns would be understated
                first = rows.start if rows.start or piece.starts_episode else task.observations.stack - 1
                count = rows.stop - window.reach(bool(piece.terminals[rows.stop - 1])) - first
                if count > 0:
                    episodes.append((number, rows.start, first, rows.stop))
                    counts.append(count)
        self._episodes = np.array(episodes, np.int64).reshape(-1, 4)
        self._numbered_from = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self._numbered_from[-1])

    def games_without_windows(self) -> list[str]:
        seen = set(self._game_numbers[self._episodes[:, 0]].tolist())
        return [game for number, game in enumerate(self.games) if number not in seen]

    def _locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each window's slice, and within it the episode's start, the window's step t and the episode's stop."""
        episode = np.searchsorted(self._numbered_from, numbers, side="right") - 1
        slice_numbers, starts, firsts, stops = self._episodes[episode].T
        return slice_numbers, starts, firsts + numbers - self._numbered_from[episode], stops

    def stack_rows(self) -> np.ndarray:
        """Return the frames of each window's first stack, as indices into the concatenated slices. -1 means black."""
        slice_numbers, starts, steps, _ = (each[:, None] for each in self._locate(np.arange(len(self))))
        rows = steps - np.arange(self._task.observations.stack)[::-1]
        placed = np.maximum(rows, starts) + np.cumsum([0, *map(len, self._slices)])[slice_numbers]
        return np.where(rows < starts, -1, placed) if self._task.observations.padding == "black" else placed

    def gather(self, numbers: np.ndarray, frames: bool = True) -> Windows:
        window, size, learnt = self.window, len(numbers), self._task.learnt_rewards
        stack, actions = self._task.observations.stack, self._task.actions
        slice_numbers, starts, steps, stops = self._locate(numbers)
        ahead = max(window.stacks)
        batch = Windows(
            stack=stack,
            games=self._game_numbers[slice_numbers],
            frames=np.empty((size, frames * (stack + ahead), *self._task.observations.frame_shape), np.uint8),
            actions=np.empty((size, window.actions, actions.size), np.float32)
            if isinstance(actions, Box)
            else np.empty((size, window.actions), np.int64),
            rewards=np.empty((size, window.rewards), np.float32),
            returns_to_go=np.empty((size, window.returns_to_go), np.float32),
            n_step_return=np.zeros(size, np.float32),
            discount=np.zeros(size, np.float32),
        )
        discounts = window.gamma ** np.arange(window.n_step + 1)
        places = zip(slice_numbers.tolist(), starts.tolist(), steps.tolist(), stops.tolist(), strict=True)
        for row, (number, start, t, stop) in enumerate(places):
            piece = self._slices[number]
            if frames:
                self._read_frames(batch.frames[row], number, t - stack + 1, start, stop)
            if window.actions:
                batch.actions[row] = piece.actions[t : t + window.actions]
            if window.rewards:
                batch.rewards[row] = learnt(piece.rewards[t : t + window.rewards])
            if window.returns_to_go:
                beyond = piece.tail_return if stop == len(piece) else 0.0
                returns = np.cumsum(learnt(piece.rewards[t:stop])[::-1])[::-1]
                batch.returns_to_go[row] = returns[: window.returns_to_go] + beyond
            if window.n_step:
                rewards = learnt(piece.rewards[t : min(t + window.n_step, stop)])
                batch.n_step_return[row] = rewards @ discounts[: len(rewards)]
                batch.discount[row] = discounts[-1] if t + window.n_step < stop else 0.0
        return batch

    def _read_frames(self, out: np.ndarray, number: int, oldest: int, start: int, stop: int) -> None:
        """Fill `out` with the frames from index `oldest` on. Pad before `start`, and leave black from `stop` on."""
        low, high = max(oldest, start), min(oldest + len(out), stop)
        if high - low < len(out):
            out[:] = 0
        inside = out[low - oldest : high - oldest]
        if self._unpacked is None:
            self._slices[number].frames.read_into(inside, low)
        else:
            inside[:] = self._unpacked[number][low:high]
        if low > oldest and self._task.observations.padding == "repeat":
            out[: low - oldest] = inside[0]
