"""Reading the first rows of a gzipped .npy array."""

import math
import re

import numpy as np

from atari_pb.data.gzip_stream import GzipStream

MOST_ROWS = 100_000_000
_LONGEST_HEADER = 4096


class NpyStream:
    def __init__(self, stream: GzipStream) -> None:
        self.stream = stream
        start = stream.read(8)
        if start[:6] != b"\x93NUMPY" or start[6] not in (1, 2, 3):
            raise stream.corrupt("does not hold a .npy array")
        width = 2 if start[6] == 1 else 4
        length = int.from_bytes(stream.read(width), "little")
        if length > _LONGEST_HEADER:
            raise stream.corrupt(f"claims a header of {length:,} bytes")
        # Matched rather than evaluated: plain numbers in C order are all that these layouts hold.
        header = stream.read(length).decode("latin1")
        kind = re.search(r"""['"]descr['"]: *['"]([<>|=]?(?:b1|[iu][1248]|f[248]))['"]""", header)
        shape = re.search(r"""['"]shape['"]: *\(([0-9L, ]*)\)""", header)
        if kind is None or shape is None:
            raise stream.corrupt("does not hold an array of plain numbers")
        self.dtype = np.dtype(kind[1])
        self.shape = tuple(map(int, re.findall(r"[0-9]+", shape[1])))
        if len(self.shape) > 1 and not re.search(r"""['"]fortran_order['"]: *False""", header):
            raise stream.corrupt("is stored in Fortran order, and cannot be read row by row")
        self.rows = self.shape[0] if self.shape else 1
        if self.rows > MOST_ROWS:
            raise stream.corrupt(f"claims {self.rows:,} rows, and the limit is {MOST_ROWS:,}")
        self._row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        self._content_bytes = 8 + width + length + self.rows * self._row_bytes

    def require(self, wanted: str, *row_shapes: tuple[int, ...], dtype: type | None = None) -> None:
        if self.shape[1:] not in row_shapes or (dtype is not None and self.dtype != dtype):
            raise self.stream.corrupt(f"holds {self.dtype} of shape {self.shape}, where {wanted} should be")

    def read(self, rows: int) -> np.ndarray:
        return np.frombuffer(self.stream.read(rows * self._row_bytes), self.dtype).reshape(rows, *self.shape[1:])

    def nearly_read(self) -> bool:
        return self.stream.nearly_read(self._content_bytes)

    def finish_if_near(self) -> None:
        self.stream.finish_if_near(self._content_bytes)
