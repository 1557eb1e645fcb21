"""The slice file: consecutive transitions of one game, compressed, checksummed and read in place.

It is a safetensors file. Frames are zstd blocks of a few rows each: neighbouring frames differ little, and a
window of stacks needs only one or two blocks.
"""

import hashlib
import json
import math
import mmap
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import zstandard

from atari_pb.errors import UserError
from atari_pb.files import Header, check_stamp, sealed, stamp, write_bytes

FORMAT_VERSION = 2
BLOCK_ROWS = 10
_FIELDS = ("actions", "rewards", "terminals", "truncations")
_ARRAYS = ("actions", "block_offsets", "blocks", "rewards", "terminals", "truncations")
_DTYPES = {"U8": np.uint8, "I64": np.int64, "F32": np.float32, "BOOL": np.bool_}
_VERSION_1_FRAMES = (84, 84)
_per_thread = threading.local()


@dataclass
class Transitions:
    """Row t: the frame seen, the action then taken, its reward, and whether it ended or cut off the episode."""

    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    truncations: np.ndarray


def _checksum(start: object, arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(start, sort_keys=True).encode())
    for array in arrays:
        digest.update(array.data)
    return digest.hexdigest()


def _stored_checksum(arrays: dict[str, np.ndarray]) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    return _checksum(layout, (arrays[name] for name in _ARRAYS))


def _exactly(values: np.ndarray, name: str, *dtypes: type) -> np.ndarray:
    """In the first of these types that holds every value."""
    for dtype in dtypes:
        with np.errstate(invalid="ignore"):
            stored: np.ndarray = values.astype(dtype)
        if np.array_equal(stored, values):
            return stored
    raise UserError(f"A slice cannot hold {values[stored != values][0]} among its {name}.")


class SliceWriter:
    """Collects transitions, compressing frames as they come, so that memory stays small."""

    def __init__(self, game: str) -> None:
        self.game = game
        self.rows = 0
        self.starts_episode = True
        """False where row 0 lies inside an episode, so that the first rows have no whole stack."""
        self.tail_return: float | None = None
        """The clipped return that the last episode earned after the last row, where that is known."""
        self.origin: Header = {}
        self._compressor = zstandard.ZstdCompressor(level=9)
        self._blocks: list[bytes] = []
        self._pending = bytearray()
        self._frame_shape: tuple[int, ...] = ()
        self._frames_digest = hashlib.sha256()
        self._fields: dict[str, list[np.ndarray]] = {name: [] for name in _FIELDS}

    def add(self, transitions: Transitions) -> None:
        """An action is a whole number, or a vector."""
        frames, actions = transitions.frames, np.asarray(transitions.actions)
        self._frame_shape = self._frame_shape or frames.shape[1:]
        if frames.dtype != np.uint8 or frames.shape[1:] != self._frame_shape:
            raise UserError(f"Frames must be uint8, and of one shape, not {frames.dtype} {frames.shape}.")
        fields = {
            "actions": actions.astype(np.float32)
            if actions.ndim == 2
            else _exactly(actions, "actions", np.uint8, np.int64),
            "rewards": np.array(transitions.rewards, np.float32),
            "terminals": _exactly(np.asarray(transitions.terminals), "terminals", bool),
            "truncations": _exactly(np.asarray(transitions.truncations), "truncations", bool),
        }
        for name, values in fields.items():
            if values.shape[: 1 if name == "actions" else None] != (len(frames),):
                raise UserError(f"{len(frames):,} frames came with {name} of shape {values.shape}.")
        for name, values in fields.items():
            self._fields[name].append(values)
        self.rows += len(frames)
        self._frames_digest.update(content := frames.tobytes())
        self._pending += content
        block_bytes = BLOCK_ROWS * math.prod(self._frame_shape)
        whole = len(self._pending) // block_bytes * block_bytes
        for start in range(0, whole, block_bytes):
            self._blocks.append(self._compressor.compress(self._pending[start : start + block_bytes]))
        del self._pending[:whole]

    def save(self, path: Path, **details: Any) -> None:
        header, arrays = self._content(details)
        write_bytes(path, safetensors.numpy.save(arrays, {"atari_pb": json.dumps(header)}))

    def opened(self) -> "Slice":
        """The slice, without a file."""
        return Slice(Path(self.game), *self._content({}))

    def _content(self, details: Header) -> tuple[Header, dict[str, np.ndarray]]:
        blocks = self._blocks + ([self._compressor.compress(self._pending)] if self._pending else [])
        arrays = {name: np.ascontiguousarray(np.concatenate(parts)) for name, parts in self._fields.items()}
        finished = arrays["terminals"][-1] or arrays["truncations"][-1]
        content = {
            "game": self.game,
            "frame_shape": list(self._frame_shape),
            "starts_episode": self.starts_episode,
            "tail_return": 0.0 if finished else self.tail_return,
        }
        # Its identity is that of the transitions, whichever packages compressed them and wherever they came from.
        identity = _checksum([content, self._frames_digest.hexdigest()], arrays.values())
        arrays["blocks"] = np.frombuffer(b"".join(blocks), np.uint8)
        arrays["block_offsets"] = np.cumsum([0, *map(len, blocks)], dtype=np.int64)
        header = stamp("slice", FORMAT_VERSION) | content | {"block_rows": BLOCK_ROWS, "origin": self.origin, **details}
        return sealed(header | {"sha256": identity, "arrays_sha256": _stored_checksum(arrays)}), arrays


class Frames:
    """A slice's frames, indexed like a uint8 array with a frame in each row."""

    dtype = np.dtype(np.uint8)

    def __init__(self, blocks: np.ndarray, offsets: np.ndarray, block_rows: int, shape: tuple[int, ...]) -> None:
        self._blocks, self._offsets, self._block_rows = blocks.data, offsets.data.cast("B").cast("q"), block_rows
        self.shape, self._frame_bytes = shape, math.prod(shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:].astype(dtype or np.uint8, copy=False)

    def __getitem__(self, index: int | slice | Iterable[int]) -> np.ndarray:
        if isinstance(index, int | np.integer):
            row = range(len(self))[index]
            return self[row : row + 1][0]
        rows = range(len(self))[index] if isinstance(index, slice) else np.arange(len(self))[np.asarray(index)]
        frames = np.empty((len(rows), *self.shape[1:]), np.uint8)
        if isinstance(rows, range) and rows.step == 1:
            self.read_into(frames, rows.start)
        else:
            for position, row in enumerate(rows):
                self.read_into(frames[position : position + 1], row)
        return frames

    def read_into(self, out: np.ndarray, start: int) -> None:
        if not hasattr(_per_thread, "decompressor"):
            _per_thread.decompressor = zstandard.ZstdDecompressor()
        if not len(out):
            return
        # Plain buffers: this runs for every window, and NumPy's indexing would cost a tenth of the time.
        unpack, offsets, target = _per_thread.decompressor.decompress, self._offsets, out.data.cast("B")
        block, skip = divmod(start * self._frame_bytes, self._block_rows * self._frame_bytes)
        while len(target):
            frames = memoryview(unpack(self._blocks[offsets[block] : offsets[block + 1]]))[skip : skip + len(target)]
            target[: len(frames)] = frames
            target, block, skip = target[len(frames) :], block + 1, 0


class Slice:
    """An open slice file. `terminals` marks episodes that ended, and `truncations` those that were cut off."""

    def __init__(self, path: Path, header: Header, arrays: dict[str, np.ndarray]) -> None:
        self.path, self.header = path, header
        self.game: str = header["game"]
        self.starts_episode: bool = header["starts_episode"]
        self.tail_return: float | None = header["tail_return"]
        self.actions, self.rewards = arrays["actions"], arrays["rewards"]
        self.terminals, self.truncations = arrays["terminals"], arrays["truncations"]
        shape = (len(self.actions), *header.get("frame_shape", _VERSION_1_FRAMES))
        self.frames = Frames(arrays["blocks"], arrays["block_offsets"], header["block_rows"], shape)

    def __len__(self) -> int:
        return len(self.actions)

    def episodes(self) -> list[range]:
        """The rows of each episode. The first and the last may be parts of one."""
        ends = (np.flatnonzero((self.terminals | self.truncations)[:-1]) + 1).tolist()
        return [range(start, stop) for start, stop in zip([0, *ends], [*ends, len(self)], strict=True)]

    def summary(self) -> Header:
        """What encoders and runs keep of it, so that a report can name its data after the slice is purged."""
        ended = int((self.terminals | self.truncations).sum())
        counts = {"name": self.path.stem, "game": self.game, "rows": len(self), "episodes": ended}
        return counts | self.header["origin"] | {"sha256": self.header["sha256"]}

    def transitions(self, start: int, stop: int) -> Transitions:
        fields = (self.frames, self.actions, self.rewards, self.terminals, self.truncations)
        return Transitions(*(field[start:stop] for field in fields))

    def first_rows(self, rows: int, rewards: np.ndarray | None = None) -> SliceWriter:
        """A copy of the first `rows` rows, with other `rewards` if they are given. Its return beyond is in signs."""
        if rows > len(self):
            raise UserError(f"{self.path} has {len(self):,} rows, and {rows:,} are needed.")
        rewards = self.rewards if rewards is None else rewards
        writer = SliceWriter(self.game)
        writer.starts_episode, writer.origin = self.starts_episode, dict(self.header["origin"])
        for start in range(0, rows, 1200):
            part = self.transitions(start, min(start + 1200, rows))
            part.rewards = rewards[start : start + len(part.actions)]
            writer.add(part)
        end = next(episode.stop for episode in self.episodes() if rows - 1 in episode)
        beyond = self.tail_return if end == len(self) else 0.0
        if beyond is not None:
            writer.tail_return = float(np.sign(rewards[rows:end]).sum()) + beyond
        return writer


def _mapped(content: mmap.mmap, data_start: int, entry: Header) -> np.ndarray:
    shape, start = entry["shape"], data_start + entry["data_offsets"][0]
    return np.frombuffer(content, _DTYPES[entry["dtype"]], math.prod(shape), start).reshape(shape)


def open_slice(path: Path | str) -> Slice:
    """Map a slice file into memory, after checking it against its checksum."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # Read by hand, because safetensors' NumPy loader copies the arrays.
        data_start = 8 + int.from_bytes(content[:8], "little")
        if data_start > min(len(content), 1 << 24):
            raise ValueError("no header")
        index = json.loads(content[8:data_start])
        header = json.loads(index["__metadata__"]["atari_pb"])
        check_stamp(path, header, "slice", FORMAT_VERSION)
        arrays = {name: _mapped(content, data_start, index[name]) for name in _ARRAYS}
        if header["format_version"] == 1:
            whole = header["sha256"] == _checksum(
                {key: header[key] for key in header if key != "sha256"}, arrays.values()
            )
        else:
            whole = header["arrays_sha256"] == _stored_checksum(arrays)
        if not whole:
            raise ValueError("wrong checksum")
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise UserError(f"{path} is not a whole slice file ({error}). Delete it and make it again.") from None
    return Slice(path, header, arrays)
