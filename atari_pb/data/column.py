"""An array that grows at its end, and moves to a temporary file once it is large."""

import math
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import DTypeLike

_BYTES_IN_MEMORY, _BYTES_AT_ONCE = 1 << 20, 1 << 20


class Column:
    """A growing array, stored as `kept_as` and read back in the narrowest type that covers all appended types."""

    def __init__(self, kept_as: DTypeLike, folder: Path | None = None) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=str(folder) if folder else None)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._kept_as, self.dtype = np.dtype(kept_as), np.dtype(bool)
        self.shape: tuple[int, ...] = (0,)

    def append(self, values: np.ndarray) -> None:
        self.dtype = np.promote_types(self.dtype, values.dtype)
        self.shape = (self.shape[0] + len(values), *values.shape[1:])
        self._file.seek(0, os.SEEK_END)
        self._file.write(values.astype(self._kept_as).tobytes())

    def pieces(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        while content := self._file.read(_BYTES_AT_ONCE):
            yield np.frombuffer(content, self._kept_as).astype(self.dtype)


class Contents:
    """A column's values, followed by `tail`."""

    def __init__(self, column: Column, tail: np.ndarray | None = None) -> None:
        tail = np.zeros(0, column.dtype) if tail is None else tail
        self._column, self._tail = column, tail
        self.dtype, self.shape = tail.dtype, (column.shape[0] + len(tail), *column.shape[1:])
        self.nbytes = self.dtype.itemsize * math.prod(self.shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield the values in flat chunks."""
        yield from self._column.pieces()
        yield self._tail

    def whole(self) -> np.ndarray:
        return np.concatenate(list(self)).reshape(self.shape)
