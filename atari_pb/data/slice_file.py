"""The slice file: consecutive transitions of one game, compressed, checksummed and read in place.

The format is safetensors. Frames are stored in small zstd blocks: neighbouring frames differ little, and a
window of stacks needs only one or two blocks.
"""

import hashlib
import json
import math
import mmap
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from atari_pb.data.column import Column, Contents
from atari_pb.errors import UserError
from atari_pb.files import Header, atomic_path, check_stamp, sealed, stamp

FORMAT_VERSION = 2
BLOCK_ROWS = 10
_ARRAYS = ("actions", "block_offsets", "blocks", "rewards", "terminals", "truncations")
_DTYPES = {"U8": np.uint8, "I64": np.int64, "F32": np.float32, "BOOL": np.bool_}
_VERSION_1_FRAMES = (84, 84)
_per_thread = threading.local()


@dataclass
class Transitions:
    """Consecutive transitions: each is a frame, the action then taken, its reward, and the episode's end flags."""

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


def _stored_checksum(arrays: Mapping[str, np.ndarray | Contents]) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    pieces = (array if isinstance(array, Contents) else [array] for array in map(arrays.__getitem__, _ARRAYS))
    return _checksum(layout, chain.from_iterable(pieces))


def _exactly(values: np.ndarray, name: str, *dtypes: type) -> np.ndarray:
    """Cast the values to the first of `dtypes` that holds them all exactly."""
    for dtype in dtypes:
        with np.errstate(invalid="ignore"):
            stored: np.ndarray = values.astype(dtype)
        if np.array_equal(stored, values):
            return stored
    raise UserError(f"A slice cannot hold {values[stored != values][0]} among its {name}.")


class SliceWriter:
    """Collects transitions and compresses their frames. Large arrays spill to temporary files in `spill_folder`."""

    def __init__(self, game: str, spill_folder: Path | None = None) -> None:
        self.game, self._spill_folder = game, spill_folder
        self.rows = 0
        self.starts_episode = True
        """Whether the first transition starts an episode. If not, the first few transitions have no full stack."""
        self.tail_return: float | None = None
        """The clipped return that the last episode earned after the slice's end, if known."""
        self.lacks: tuple[str, ...] = ()
        """Which of "actions" and "rewards" were not recorded. Zeros are stored, but cannot be read."""
        self.origin: Header = {}
        self._compressor = zstandard.ZstdCompressor(level=9)
        self._blocks, self._offsets = Column(np.uint8, spill_folder), Column(np.int64, spill_folder)
        self._offsets.append(np.zeros(1, np.int64))
        self._finished = False
        self._pending = bytearray()
        self._frame_shape: tuple[int, ...] = ()
        self._frames_digest = hashlib.sha256()
        self._fields: dict[str, Column] = {}

    def add(self, transitions: Transitions) -> None:
        """Append transitions. Each action is an integer or a vector."""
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
            if name not in self._fields:  # a later action may need more than a byte
                self._fields[name] = Column(np.int64 if values.dtype == np.uint8 else values.dtype, self._spill_folder)
            self._fields[name].append(values)
        if len(frames):
            self._finished = bool(fields["terminals"][-1] or fields["truncations"][-1])
        self.rows += len(frames)
        self._frames_digest.update(content := frames.tobytes())
        self._pending += content
        block_bytes = BLOCK_ROWS * math.prod(self._frame_shape)
        whole = len(self._pending) // block_bytes * block_bytes
        if blocks := [self._compressed(self._pending[at : at + block_bytes]) for at in range(0, whole, block_bytes)]:
            self._offsets.append(self._blocks.shape[0] + np.cumsum(list(map(len, blocks)), dtype=np.int64))
            self._blocks.append(np.concatenate(blocks))
        del self._pending[:whole]

    def _compressed(self, frames: bytearray) -> np.ndarray:
        return np.frombuffer(self._compressor.compress(frames) if frames else b"", np.uint8)

    def save(self, path: Path, **details: Any) -> None:
        """Write the slice. The safetensors writer is not used, since it needs every array in memory."""
        header, arrays = self._content(details)
        arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize))  # so that each is aligned
        index: Header = {"__metadata__": {"atari_pb": json.dumps(header)}}
        end = 0
        for name, array in arrays.items():
            kind = next(kind for kind, dtype in _DTYPES.items() if dtype == array.dtype)
            index[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
        text = json.dumps(index, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(piece.data for piece in chain.from_iterable(arrays.values()))

    def opened(self) -> "Slice":
        """Return the slice in memory, without writing a file."""
        header, arrays = self._content({})
        return Slice(Path(self.game), header, {name: array.whole() for name, array in arrays.items()})

    def _content(self, details: Header) -> tuple[Header, dict[str, Contents]]:
        arrays = {name: Contents(column) for name, column in self._fields.items()}
        content = {
            "game": self.game,
            "frame_shape": list(self._frame_shape),
            "starts_episode": self.starts_episode,
            "tail_return": 0.0 if self._finished else self.tail_return,
        } | ({"lacks": list(self.lacks)} if self.lacks else {})
        # The identity hashes only the transitions, so it depends on neither the compressor nor the source.
        identity = _checksum([content, self._frames_digest.hexdigest()], chain.from_iterable(arrays.values()))
        arrays["blocks"] = Contents(self._blocks, self._compressed(self._pending))
        last_offset = np.array(arrays["blocks"].shape if self._pending else (), np.int64)
        arrays["block_offsets"] = Contents(self._offsets, last_offset)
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
        self.lacks = tuple[str, ...](header.get("lacks", ()))
        """Which of "actions" and "rewards" were not recorded."""
        self._arrays = arrays
        self.terminals, self.truncations = arrays["terminals"], arrays["truncations"]
        shape = (len(self), *header.get("frame_shape", _VERSION_1_FRAMES))
        self.frames = Frames(arrays["blocks"], arrays["block_offsets"], header["block_rows"], shape)

    def __len__(self) -> int:
        return len(self.terminals)

    def require(self, *fields: str) -> None:
        if lacking := [field for field in fields if field in self.lacks]:
            source = self.header["origin"].get("source", self.path)
            raise UserError(
                f"The {self.game} of {source} has no {' or '.join(lacking)}, which this needs. "
                "Use data that has them, or an objective that needs none."
            )

    @property
    def actions(self) -> np.ndarray:
        self.require("actions")
        return self._arrays["actions"]

    @property
    def rewards(self) -> np.ndarray:
        self.require("rewards")
        return self._arrays["rewards"]

    def episodes(self) -> list[range]:
        """Return each episode's range of transitions. The first and the last episode may be incomplete."""
        ends = (np.flatnonzero((self.terminals | self.truncations)[:-1]) + 1).tolist()
        return [range(start, stop) for start, stop in zip([0, *ends], [*ends, len(self)], strict=True)]

    def summary(self) -> Header:
        """Return a summary to store with encoders and results, so that reports can describe purged data."""
        ended = int((self.terminals | self.truncations).sum())
        counts = {"name": self.path.stem, "game": self.game, "rows": len(self), "episodes": ended}
        return counts | self.header["origin"] | {"sha256": self.header["sha256"]}

    def transitions(self, start: int, stop: int) -> Transitions:
        fields = (self.frames, self.actions, self.rewards, self.terminals, self.truncations)
        return Transitions(*(field[start:stop] for field in fields))

    def first_rows(self, rows: int, rewards: np.ndarray | None = None) -> SliceWriter:
        """Copy the first `rows` transitions, with new `rewards` if given. `tail_return` sums clipped rewards."""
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
