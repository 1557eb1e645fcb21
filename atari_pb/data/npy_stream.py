"""Reading the first rows of a gzipped .npy array."""

import math
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib import format as npy

from atari_pb.data.gzip_stream import GzipStream

MOST_ROWS = 100_000_000
_LONGEST_HEADER = 4096


def read_npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it is in Fortran order, and its dtype."""
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read(file)


class NpyStream:
    def __init__(self, stream: GzipStream) -> None:
        self.stream, header = stream, SimpleNamespace(read=self._read_header)
        try:
            self.shape, fortran_order, self.dtype = read_npy_header(header)
        except (ValueError, TypeError, SyntaxError, TokenError):
            raise stream.corrupt("does not hold a .npy array") from None
        if self.dtype.kind not in "biuf" or min(self.shape, default=0) < 0:
            raise stream.corrupt("does not hold an array of plain numbers")
        if len(self.shape) > 1 and fortran_order:
            raise stream.corrupt("is stored in Fortran order, and cannot be read row by row")
        self.rows = self.shape[0] if self.shape else 1
        if self.rows > MOST_ROWS:
            raise stream.corrupt(f"claims {self.rows:,} rows, and the limit is {MOST_ROWS:,}")
        self._row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        self._content_bytes = stream.unpacked + self.rows * self._row_bytes

    def _read_header(self, size: int) -> bytes:
        if size > _LONGEST_HEADER:  # NumPy would read it all before refusing it
            raise self.stream.corrupt(f"claims a header of {size:,} bytes")
        return self.stream.read(size)

    def require(self, wanted: str, *row_shapes: tuple[int, ...], dtype: type | None = None) -> None:
        if self.shape[1:] not in row_shapes or (dtype is not None and self.dtype != dtype):
            raise self.stream.corrupt(f"holds {self.dtype} of shape {self.shape}, where {wanted} should be")

    def read(self, rows: int) -> np.ndarray:
        return np.frombuffer(self.stream.read(rows * self._row_bytes), self.dtype).reshape(rows, *self.shape[1:])

    def nearly_read(self) -> bool:
        return self.stream.nearly_read(self._content_bytes)

    def finish_if_near(self) -> None:
        self.stream.finish_if_near(self._content_bytes)
