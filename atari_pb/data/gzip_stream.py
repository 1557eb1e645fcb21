"""Unpacking only as much of a gzip file as is asked for.

`gzip.GzipFile` is not used, because it hides how many compressed bytes it has read. That count affects a slice's
content, because it decides how much of the last episode is read beyond the slice's end.
"""

import os
import zlib
from contextlib import AbstractContextManager

from atari_pb.data.transports import Corrupt, Transport

_WORTH_FINISHING = 256 * 1024
_PIECE = 1 << 20


def gzip_checksum(path: str) -> str:
    """Return the last 8 bytes of a gzip file, which hold its content's CRC and length."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        return file.read(8).hex()


class GzipStream(AbstractContextManager["GzipStream"]):
    def __init__(self, transport: Transport, name: str, glance: bool = False) -> None:
        self.place = transport.describe(name)
        self._chunks = transport.chunks(name, glance=glance)
        self._inflater = zlib.decompressobj(wbits=31)
        self._waiting = b""
        self._packed = self.unpacked = 0

    def __exit__(self, *error: object) -> None:
        self._chunks.close()

    def corrupt(self, problem: str) -> Corrupt:
        return Corrupt(f"{self.place} {problem}.")

    def read(self, size: int, end_allowed: bool = False) -> bytes:
        """Read exactly `size` bytes. With `end_allowed`, return no bytes if the file has just ended."""
        parts, missing = [], size
        while missing and (part := self._inflate(missing)):
            parts.append(part)
            missing -= len(part)
        if missing and not (end_allowed and missing == size):
            raise self.corrupt(f"is too short: its content ends after {self.unpacked:,} bytes")
        return b"".join(parts)

    def read_all(self, most: int) -> bytes:
        parts = []
        while part := self._inflate(_PIECE):
            if self.unpacked > most:
                raise self.corrupt(f"holds more than {most:,} bytes, which is the limit")
            parts.append(part)
        return b"".join(parts)

    def nearly_read(self, content_bytes: int) -> bool:
        """Whether little of the compressed file is left, as estimated from the compression ratio so far."""
        used = self._packed - len(self._waiting)
        return (content_bytes - self.unpacked) * used <= _WORTH_FINISHING * self.unpacked

    def finish_if_near(self, content_bytes: int) -> None:
        """Read to the end if little is left, because gzip's only checksum is at the end."""
        if not self.nearly_read(content_bytes):
            return
        used = self._packed - len(self._waiting)
        # The estimate may be far off, so the amount that is read is bounded too.
        while self._packed - len(self._waiting) < used + 2 * _WORTH_FINISHING:
            if self.unpacked > content_bytes:
                raise self.corrupt("holds more than its header says")
            if not self._inflate(_PIECE):
                if self.unpacked < content_bytes:
                    raise self.corrupt(f"is too short: it has {self.unpacked:,} of {content_bytes:,} bytes")
                return

    def _inflate(self, most: int) -> bytes:
        while True:
            if not self._waiting:
                self._waiting = self._next_chunk()
                if not self._waiting and self._inflater.eof:
                    return b""
            starved = not self._waiting
            if self._inflater.eof:  # gzip files may be joined end to end
                self._inflater = zlib.decompressobj(wbits=31)
            try:
                part = self._inflater.decompress(self._waiting, most)
            except zlib.error as error:
                raise self.corrupt(f"is corrupt ({error})") from None
            self._waiting = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            self.unpacked += len(part)
            if part:
                return part
            if starved:
                raise self.corrupt(f"is cut short after {self._packed:,} bytes" if self._packed else "is empty")

    def _next_chunk(self) -> bytes:
        chunk = next(self._chunks, b"")
        if not self._packed and not b"\x1f\x8b".startswith(chunk[:2]):
            page = " It looks like an error page." if chunk.lstrip()[:1] in (b"<", b"{") else ""
            raise Corrupt(f"{self.place} is not a gzip file: it starts with {chunk[:20]!r}.{page}")
        self._packed += len(chunk)
        return chunk
