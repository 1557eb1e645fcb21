"""Separating a replay buffer's transitions from its padding, and from rows that were never written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from atari_pb.suites.atari.games import FRAME_SHAPE, STACK

PADDING = STACK - 1
_BLACK = np.zeros(FRAME_SHAPE, np.uint8)
_BLACK_BYTES = _BLACK.tobytes()


@dataclass(slots=True)
class Row:
    number: int
    frame: np.ndarray
    action: float
    reward: float
    flag: bool
    truncated: bool = False


class Episodes:
    """Finds episode boundaries from the three rows of zeros that Dopamine puts before each episode.

    Dopamine also pads after a truncated episode, which has no terminal flag, and games show black screens too. So
    unflagged padding is recognised as exactly three black frames with neither action nor reward.
    """

    def __init__(self, padded: bool, step_limit: int) -> None:
        self._padding, self._step_limit = PADDING if padded else 0, step_limit
        self.first_was_seen_starting = False
        self.unflagged_ends = 0
        self.doubtful_row: int | None = None
        """The index of the first black frame that was kept although it may be padding."""

    def transitions(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows that are not padding. A row's `truncated` is final only once the next row is requested."""
        last: Row | None = None
        length: int | None = None  # unknown until an episode's start is seen
        for row in self._real_rows(rows):
            if row is None:
                self.first_was_seen_starting |= last is None
                if last is not None and not (last.flag or last.truncated):
                    last.truncated = True
                    self.unflagged_ends += 1
                length = 0
                continue
            length = None if length is None else length + 1
            if row.flag:  # the data stores the time limit as a terminal
                row.truncated, length = length == self._step_limit, 0
            yield (last := row)

    def _real_rows(self, rows: Iterable[Row]) -> Iterator[Row | None]:
        """The rows, with None in place of padding."""
        expected = self._padding  # a file may start inside padding
        dark: list[Row] = []
        for row in rows:
            black = row.frame.tobytes() == _BLACK_BYTES  # this stops at the first difference
            if black and not row.flag and expected:
                expected -= 1
                yield None
            elif black and not row.flag:
                row.frame = _BLACK  # frees the chunk that the frame is a view of
                dark.append(row)
                if len(dark) > self._step_limit:  # no episode is that long
                    break
            else:
                if self._is_padding(dark) and not black:
                    yield None
                elif dark:
                    if self.doubtful_row is None and any(map(self._is_padding, (dark[:PADDING], dark[-PADDING:]))):
                        self.doubtful_row = dark[0].number
                    yield from dark
                dark, expected = [], self._padding if row.flag else 0
                yield row
        written = max((place + 1 for place, row in enumerate(dark) if row.action or row.reward), default=0)
        yield from dark[:written]

    def _is_padding(self, dark: list[Row]) -> bool:
        return 0 < len(dark) == self._padding and not any(row.action or row.reward for row in dark)
