"""Detecting transitions that are out of time order, and actions that are misaligned with their frames."""

from collections.abc import Callable, Iterator

import numpy as np

from atari_pb.data.slice_file import Transitions

_MOST_ROWS, _FEWEST = 4000, 100
_NEAR, _FAR = np.arange(2, 17), np.array([23, 32, 47, 64])
_BANDS, _AT_ONCE = (12, 3), 64
# Tuned on random, scripted and PPO trajectories. `python -m benchmarks.row_order` tests them in all 65 games.
_NEARLY_AS_MUCH, _LEAST_DRIFT, _STRONGEST_PERIOD, _MOST_ERRORS_LATE = 0.75, 0.25, -0.85, 4


def _changed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the fraction of pixels that differ, for each pair of frames."""
    return np.count_nonzero(one != other, axis=(-2, -1)) / (one.shape[-2] * one.shape[-1])


def _motion(frames: np.ndarray) -> np.ndarray:
    """Return the horizontal motion, vertical motion and total change, for each step and region of the screen."""
    frames = frames.astype(np.float32)
    change, (down, across) = np.diff(frames, axis=0), np.gradient(frames[1:] + frames[:-1], axis=(1, 2))
    rows, columns = (np.arange(bands) * side // bands for bands, side in zip(_BANDS, frames.shape[1:], strict=True))
    sums = [
        np.add.reduceat(np.add.reduceat(each, columns, 2), rows, 1).reshape(len(change), -1)
        for each in (change * across, change * down, np.abs(change))
    ]
    return np.cbrt(np.concatenate(sums, 1))


def _steps(part: Transitions) -> tuple[np.ndarray, np.ndarray]:
    """Return the motion in the two steps after each frame, and the actions stored with that frame and the next."""
    frames, ends = part.frames, np.logical_or(part.terminals, part.truncations)
    motion = np.concatenate([_motion(frames[at : at + _AT_ONCE + 1]) for at in range(0, len(frames) - 1, _AT_ONCE)])
    rows = np.flatnonzero(~(ends[:-2] | ends[1:-1]))
    return np.hstack([motion[rows], motion[rows + 1]]), np.stack([part.actions[rows], part.actions[rows + 1]], 1)


class RowOrder:
    """Checks the order of the first transitions. `random_play` is called only if there are actions to check."""

    def __init__(self, random_play: Callable[[], Transitions] | None = None) -> None:
        self._random_play, self._rows, self._resets, self._late_resets = random_play, 0, 0, 0
        self._first: np.ndarray | None = None
        self._changes: list[np.ndarray] = []
        self._steps: list[tuple[np.ndarray, np.ndarray]] = []

    def see(self, part: Transitions) -> None:
        frames = part.frames if part.frames.ndim == 3 else part.frames[:, 0]
        if len(frames) < 3 or _changed(frames[:2], frames[1:3]).min() > 0.95:  # noise has no order
            return
        first = self._first = frames[0].copy() if self._first is None else self._first
        for end in np.flatnonzero(np.logical_or(part.terminals, part.truncations)[:-2]):
            last, next_, after = frames[end : end + 3]
            self._resets += 1
            self._late_resets += bool(
                _changed(after, first) < _changed(next_, first) / 2 and _changed(last, next_) < _changed(next_, after)
            )
        if self._rows < _MOST_ROWS:
            self._rows += len(frames)
            rows = np.arange(0, len(frames) - _FAR[-1], 2)
            changes = np.stack([_changed(frames[rows], frames[rows + lag]) for lag in (1, *_NEAR, *_FAR)], 1)
            self._changes.append(changes[(changes != changes[:, :1]).any(1)])
            self._steps += [_steps(part)] if self._random_play else []

    def _is_out_of_order(self) -> bool:
        """Whether the frames seem out of order. In a real trajectory, frames differ more the further apart they are."""
        if sum(map(len, self._changes)) < _FEWEST / 2:
            return False
        next_, later = np.hsplit(np.concatenate(self._changes), [1])
        growth, far = np.sign(later - next_).mean(0), slice(len(_NEAR), None)
        is_flat = next_.mean() > _NEARLY_AS_MUCH * later[:, far].mean()
        return is_flat and (growth[far].mean() < _LEAST_DRIFT or growth.min() < _STRONGEST_PERIOD)

    def _has_late_actions(self) -> bool:
        """Whether actions seem to be stored one step late, judged by a linear model that predicts them from motion."""
        if not self._random_play or sum(len(actions) for _, actions in self._steps) < 2 * _FEWEST:
            return False
        known, taken = _steps(self._random_play())
        motion, actions = map(np.concatenate, zip(*self._steps, strict=True))
        mean, spread = known.mean(0), known.std(0) + 1
        known, targets = (known - mean) / spread, np.eye(max(taken.max(), actions.max()) + 1)[taken[:, 0]]
        ridge = known.T @ known + 0.1 * len(known) * np.eye(known.shape[1])
        scores = np.clip((motion - mean) / spread, -4, 4) @ np.linalg.solve(ridge, known.T @ targets)
        own, next_ = np.take_along_axis(scores - scores.mean(0), actions.astype(int), 1).T
        return (next_ - own).mean() > _MOST_ERRORS_LATE * (next_ - own).std() / len(own) ** 0.5

    def warnings(self) -> Iterator[str]:
        if self._is_out_of_order():
            yield (
                "its frames do not follow each other, as if the rows were shuffled or several environments' were "
                "interleaved. Save each episode's rows together, in order"
            )
        elif self._has_late_actions():
            yield (
                "its actions seem to be a row late, as Dreamer saves them. "
                "A row should have the action that was taken on seeing its frame"
            )
        if self._late_resets > 0.75 * self._resets:
            yield "the row after an episode's end still shows that episode, as in Gymnasium's autoreset. Drop such rows"
