"""Reading one gzipped array per field, as the `dqn_replay` and `atari_pb` layouts store them."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.npy_stream import NpyStream
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.data.transports import Transport
from atari_pb.progress import Progress
from atari_pb.suites.atari.games import DQN_REPLAY_STEP_LIMIT, FRAME_SHAPE, STACK
from atari_pb.suites.atari.layouts.common import Request, TooFewRows, check_actions, clean_rewards
from atari_pb.suites.atari.presets import PRESETS

_ROWS_AT_ONCE = 600
_PADDING = STACK - 1


def read_arrays(
    transport: Transport, file_of: Callable[[str], str], request: Request, add_count: int | None = None
) -> SliceWriter:
    """`add_count` is the number of rows that the buffer had taken in when it was saved."""
    with ExitStack() as files:
        arrays = [
            NpyStream(files.enter_context(GzipStream(transport, file_of(field))))
            for field in ("observation", "action", "reward", "terminal")
        ]
        frames, actions, rewards, terminals = arrays
        frames.require("uint8 frames of shape (rows, 84, 84)", FRAME_SHAPE, (1, *FRAME_SHAPE), dtype=np.uint8)
        for array in arrays[1:]:
            array.require("one number per row", (), (1,))
            if array.rows != frames.rows:
                raise array.stream.corrupt(f"has {array.rows:,} rows, but {frames.stream.place} has {frames.rows:,}")
        # The authors' own Rainbow files have a channel axis, no padding, and their emulator's actions.
        from_authors = len(frames.shape) == 4
        first_action = int(from_authors and request.game.name in PRESETS["atari_pb"].games_without_noop)
        left = frames.rows
        if add_count is not None and frames.rows:  # rows past the cursor are left over from the lap before
            left = (add_count % frames.rows or frames.rows) if add_count else 0

        writer, episodes = SliceWriter(request.game.name), _Episodes(padded=not from_authors)
        progress = Progress("rows", request.rows)
        while writer.rows < request.rows:
            count = min(_ROWS_AT_ONCE, request.rows - writer.rows, left)
            if not count:
                raise TooFewRows(frames.stream.place, writer.rows, request.rows)
            left -= count
            images = frames.read(count).reshape(count, *FRAME_SHAPE)
            taken, earned, flags = (array.read(count).ravel() for array in arrays[1:])
            if not np.isin(flags, (0, 1)).all():
                raise terminals.stream.corrupt("holds a terminal flag that is neither 0 nor 1")
            real, cut_off = episodes.follow(images, flags.astype(bool))
            taken = taken[real] + first_action
            check_actions(taken, request.game, actions.stream)
            earned = clean_rewards(earned[real], writer, rewards.stream)
            writer.add(Transitions(images[real], taken, earned, (flags.astype(bool) & ~cut_off)[real], cut_off[real]))
            progress.update(writer.rows)
        writer.starts_episode = episodes.first_was_seen_starting
        if episodes.inside:
            writer.tail_return = _return_until_terminal(rewards, terminals, left)
        for array in arrays:
            array.finish_if_near()
        return writer


class _Episodes:
    """Follows the rows. Dopamine puts three black ones before each episode, and a file may start among them."""

    def __init__(self, padded: bool) -> None:
        self._padding = self._padding_left = _PADDING if padded else 0
        self._length: int | None = None  # unknown until an episode's start is seen
        self._real_rows = 0
        self.first_was_seen_starting = False
        self.inside = False

    def follow(self, frames: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which rows are real, and which flags mark the time limit, which the data stores as a terminal."""
        real, cut_off = np.ones(len(flags), bool), np.zeros(len(flags), bool)
        for row, flag in enumerate(flags.tolist()):
            if self._padding_left and not flag and not frames[row].any():
                real[row], self._length = False, 0
                self._padding_left -= 1
                self.first_was_seen_starting |= not self._real_rows
                continue
            self._real_rows += 1
            self._padding_left, self.inside = 0, not flag
            if self._length is not None:
                self._length += 1
            if flag:
                cut_off[row] = self._length == DQN_REPLAY_STEP_LIMIT
                self._padding_left, self._length = self._padding, 0
        return real, cut_off


def _return_until_terminal(rewards: NpyStream, terminals: NpyStream, left: int) -> float | None:
    count = min(left, DQN_REPLAY_STEP_LIMIT + 1)
    earned, ends = rewards.read(count).ravel(), np.flatnonzero(terminals.read(count))
    return float(np.sign(np.nan_to_num(earned[: ends[0] + 1].astype(float))).sum()) if len(ends) else None
