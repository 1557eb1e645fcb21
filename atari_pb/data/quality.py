"""Warnings about data that is readable but probably wrong, such as black or frozen frames."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from atari_pb.data.row_order import RowOrder
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.errors import UserError
from atari_pb.progress import log

# Real episodes have black and still stretches too, so a warning needs most of a recording to be affected.
_BLACK_SHARE, _FROZEN_SHARE, _FEWEST_ROWS = 0.5, 0.95, 10
_BLACK_UP_TO = 1  # frames in [0, 1] that were cast to uint8 hold only 0 and 1


@dataclass
class _Frames:
    place: str
    rows: int = 0
    black: int = 0
    frozen: int = 0
    last: np.ndarray | None = None

    def problem(self) -> str | None:
        if self.black > _BLACK_SHARE * self.rows:
            return "most frames are black"
        return "the frames are frozen" if _FEWEST_ROWS <= self.rows <= self.frozen / _FROZEN_SHARE + 1 else None


class Quality:
    """Checks frames per recording. Actions and rewards are checked overall, since one episode may have no reward."""

    def __init__(self, lacks: Collection[str] = (), order: RowOrder | None = None) -> None:
        self._lacks, self._rows, self._frames = lacks, 0, _Frames("")
        self._problems: dict[str, tuple[str, int]] = {}
        self._action: np.ndarray | None = None
        self._black, self._order = 0, order
        self._actions_vary = self._rewarded = False

    def see(self, transitions: Transitions, place: str = "") -> None:
        if place != self._frames.place:
            self._judge_frames(place)
        if self._order:
            self._order.see(transitions)
        seen, frames = self._frames, transitions.frames.reshape(len(transitions.frames), -1)
        seen.rows, self._rows = seen.rows + len(frames), self._rows + len(frames)
        seen.black += int((frames.max(1) <= _BLACK_UP_TO).sum())
        seen.frozen += int((frames[1:] == frames[:-1]).all(1).sum())
        seen.frozen += seen.last is not None and np.array_equal(seen.last, frames[0])
        seen.last = frames[-1].copy()
        self._action = transitions.actions[0] if self._action is None else self._action
        self._actions_vary |= bool((transitions.actions != self._action).any())
        self._rewarded |= bool(transitions.rewards.any())

    def _judge_frames(self, next_place: str) -> None:
        if problem := self._frames.problem():
            first, count = self._problems.get(problem, (self._frames.place, 0))
            self._problems[problem] = (first, count + 1)
        self._black += self._frames.black
        self._frames = _Frames(next_place)

    def warnings(self) -> list[str]:
        self._judge_frames("")
        warnings = [
            problem + (f" in {first}" if first else "") + (f" and {count - 1:,} more" if count > 1 else "")
            for problem, (first, count) in self._problems.items()
        ]
        if self._rows >= _FEWEST_ROWS:
            if self._black == self._rows:
                raise UserError(
                    f"There is nothing to learn from: {warnings[0].replace('most', 'all', 1)}. "
                    "If frames in [0, 1] were cast to bytes, multiply them by 255 first."
                )
            if "actions" not in self._lacks and not self._actions_vary:
                warnings.append(f"every action is {self._action}")
            if "rewards" not in self._lacks and not self._rewarded:
                warnings.append("every reward is zero")
            warnings += self._order.warnings() if self._order else ()
        return warnings


def add_warnings(writer: SliceWriter, warnings: Collection[str]) -> None:
    """Log the warnings and store them in the slice's header, from which they reach the report."""
    for warning in warnings:
        writer.origin.setdefault("warnings", []).append(warning)
        log(f"warning: {writer.game}: {warning}")


def check_quality(writer: SliceWriter, order: RowOrder | None = None) -> None:
    """Add warnings about the quality of the transitions that the writer already holds."""
    piece, quality = writer.opened(), Quality(order=order)
    for start in range(0, len(piece), 1000):
        quality.see(piece.transitions(start, start + 1000))
    add_warnings(writer, quality.warnings())
