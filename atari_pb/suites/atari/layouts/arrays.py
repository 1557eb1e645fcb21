"""Reading one gzipped array per field, as the `dqn_replay` and `atari_pb` layouts store them."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count, islice

import numpy as np

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.layouts import Layout, Request, TooFewRows
from atari_pb.data.npy_stream import NpyStream
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.data.transports import Corrupt, Transport
from atari_pb.progress import Progress
from atari_pb.suites.atari.games import ALL_GAMES, DQN_REPLAY_STEP_LIMIT, FRAME_SHAPE
from atari_pb.suites.atari.layouts.common import check_actions, clean_rewards, warn
from atari_pb.suites.atari.layouts.padding import Episodes, Row
from atari_pb.suites.atari.presets import PRESETS

_FIELDS = ("observation", "action", "reward", "terminal")
_ROWS_AT_ONCE = 100  # few enough that the frames stay in the CPU cache until they are recompressed


class ArrayLayout(Layout):
    @abstractmethod
    def file(self, request: Request, field: str) -> str: ...

    def main_files(self, request: Request) -> list[str]:
        return [self.file(request, _FIELDS[0])]

    def other_files(self, request: Request) -> list[str]:
        return [self.file(request, field) for field in _FIELDS[1:]]

    def read(self, transport: Transport, request: Request) -> SliceWriter:
        return self.read_arrays(transport, request)

    def read_arrays(self, transport: Transport, request: Request, add_count: int | None = None) -> SliceWriter:
        """Read the first transitions. `add_count` is the number of rows added to the buffer before it was saved."""
        with ExitStack() as files:
            streams = (files.enter_context(GzipStream(transport, self.file(request, field))) for field in _FIELDS)
            arrays = list(map(NpyStream, streams))
            writer = _first_rows(_Buffer(arrays, add_count), request)
            for array in arrays:
                array.finish_if_near()
            return writer


class _Buffer:
    """The four arrays, read side by side."""

    def __init__(self, arrays: list[NpyStream], add_count: int | None) -> None:
        self.frames, self.actions, self.rewards, self.terminals = arrays
        frames = self.frames
        frames.require("uint8 frames of shape (rows, 84, 84)", FRAME_SHAPE, (1, *FRAME_SHAPE), dtype=np.uint8)
        for array in arrays[1:]:
            array.require("one number per row", (), (1,))
            if array.rows != frames.rows:
                raise array.stream.corrupt(f"has {array.rows:,} rows, but {frames.stream.place} has {frames.rows:,}")
        self._size = frames.rows
        if add_count is not None and frames.rows:  # rows past the ring buffer's cursor are stale
            self._size = (add_count % frames.rows or frames.rows) if add_count else 0
        self._rewards: list[float] = []
        self._flags: list[bool] = []

    def rows(self, needed: int) -> Iterator[Row]:
        """Yield the buffer's rows. After the first `needed` rows, read one at a time, to limit downloading."""
        while (start := len(self._flags)) < self._size:
            size = min(_ROWS_AT_ONCE, max(1, needed - start), self._size - start)
            images = self.frames.read(size).reshape(size, *FRAME_SHAPE)
            actions, rewards, flags = (each.read(size).ravel() for each in (self.actions, self.rewards, self.terminals))
            if not ((flags == 0) | (flags == 1)).all():
                raise self.terminals.stream.corrupt("holds a terminal flag that is neither 0 nor 1")
            self._rewards += rewards.tolist()
            self._flags += flags.astype(bool).tolist()
            yield from map(Row, count(start), images, actions.tolist(), self._rewards[start:], self._flags[start:])

    def rewards_until_terminal(self, start: int) -> np.ndarray | None:
        """The rewards from row `start` to the next terminal, without reading more frames."""
        size = min(self._size - len(self._flags), DQN_REPLAY_STEP_LIMIT + 1 - len(self._flags[start:]))
        rewards = np.append(self._rewards[start:], self.rewards.read(max(0, size)))
        ends = np.flatnonzero(np.append(self._flags[start:], self.terminals.read(max(0, size))))
        return rewards[: ends[0] + 1] if len(ends) else None


def _first_rows(buffer: _Buffer, request: Request) -> SliceWriter:
    # The authors' Rainbow files have a channel axis and no padding, and number actions as their emulator does.
    from_authors = len(buffer.frames.shape) == 4
    first_action = int(from_authors and request.game in PRESETS["atari_pb"].games_without_noop)
    writer, progress = SliceWriter(request.game), Progress("rows", request.rows)
    episodes = Episodes(padded=not from_authors, step_limit=DQN_REPLAY_STEP_LIMIT)
    transitions = episodes.transitions(buffer.rows(request.rows))

    def add(rows: list[Row]) -> None:
        actions = np.array([row.action for row in rows]) + first_action
        check_actions(actions, ALL_GAMES[request.game], buffer.actions.stream)
        rewards = clean_rewards(np.array([row.reward for row in rows], float), writer, buffer.rewards.stream)
        flags, truncated = np.array([(row.flag, row.truncated) for row in rows]).T
        writer.add(Transitions(np.stack([row.frame for row in rows]), actions, rewards, flags & ~truncated, truncated))
        progress.update(writer.rows)

    held: list[Row] = []
    for row in islice(transitions, request.rows):
        if len(held) == _ROWS_AT_ONCE:
            add(held)
            held = []
        held.append(row)
    if writer.rows + len(held) < request.rows:
        raise TooFewRows(buffer.frames.stream.place, writer.rows + len(held), request.rows)
    if episodes.doubtful_row is not None:
        problem = f"has black frames from row {episodes.doubtful_row:,} that may hide padding. They are kept"
        warn(writer, buffer.frames.stream, problem)
    if (rewards := _rest_of_episode(held[-1], transitions, buffer, episodes)) is not None:
        writer.tail_return = float(np.sign(np.nan_to_num(rewards)).sum())
    add(held)
    writer.starts_episode = episodes.first_was_seen_starting
    return writer


def _rest_of_episode(last: Row, transitions: Iterator[Row], buffer: _Buffer, episodes: Episodes) -> np.ndarray | None:
    """Return the episode's rewards after `last`, if the file has them all, and settle whether `last` is truncated.

    Frames are costly to download, so more are read only if episodes end without a flag, or the file is nearly read.
    """
    rewards: list[float] = []
    with suppress(Corrupt):  # a partial download from release 0.1 may end right after `last`
        while not last.flag:
            row = next(transitions, None)
            if last.truncated:
                break
            if row is None:
                return None
            if not (episodes.unflagged_ends or rewards or buffer.frames.nearly_read()):
                return buffer.rewards_until_terminal(last.number + 1)
            rewards.append((last := row).reward)
        return np.array(rewards)
    return None if rewards else buffer.rewards_until_terminal(last.number + 1)
