"""TFRecord files of tf.train.Example messages, without TensorFlow."""

from collections.abc import Iterator

import google_crc32c
import numpy as np

from atari_pb.data.gzip_stream import GzipStream

LARGEST_RECORD = 256 * 1024 * 1024
_MOST_FIELDS = 1_000_000
Feature = list[bytes] | np.ndarray


def masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def read_examples(stream: GzipStream) -> Iterator[dict[str, Feature]]:
    while head := stream.read(12, end_allowed=True):
        if head[8:] != masked_crc(head[:8]):
            raise stream.corrupt("is not a TFRecord file, or is corrupt: a record's length fails its checksum")
        length = int.from_bytes(head[:8], "little")
        if length > LARGEST_RECORD:
            raise stream.corrupt(f"claims a record of {length:,} bytes, and the limit is {LARGEST_RECORD:,}")
        record = stream.read(length)
        if stream.read(4) != masked_crc(record):
            raise stream.corrupt("is corrupt: a record fails its checksum")
        try:
            yield parse_example(record)
        except ValueError as error:
            raise stream.corrupt(f"holds a record that is not a tf.train.Example ({error})") from None


def parse_example(record: bytes) -> dict[str, Feature]:
    """Example{1: Features{1: repeated {1: name, 2: Feature{1: bytes | 2: floats | 3: integers}}}}."""
    example: dict[str, Feature] = {}
    for features in _values(memoryview(record), 1):
        for entry in _values(features, 1):
            name = b"".join(_values(entry, 1)).decode()
            for feature in _values(entry, 2):
                for kind, content in _fields(feature):
                    items = list(_values(content, 1))
                    if kind == 1:
                        example[name] = list(map(bytes, items))
                    elif kind == 2:
                        example[name] = np.frombuffer(b"".join(items), "<f4")
                    elif kind == 3:
                        example[name] = np.array(list(_varints(b"".join(items))), np.uint64).view(np.int64)
    return example


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value & (2**64 - 1), at + count + 1
    raise ValueError("an unfinished number")


def _varints(data: bytes) -> Iterator[int]:
    if len(data) > _MOST_FIELDS:
        raise ValueError("too many numbers")
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and raw bytes, so that packed and unpacked lists join into the same bytes."""
    at = 0
    for _ in range(_MOST_FIELDS):
        if at == len(message):
            return
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            length = _varint(message, at)[1] - at
        elif tag & 7 == 2:
            length, at = _varint(message, at)
        elif tag & 7 in (1, 5):
            length = 8 if tag & 7 == 1 else 4
        else:
            raise ValueError("an unknown kind of field")
        if at + length > len(message):
            raise ValueError("a field that runs past its message")
        yield tag >> 3, message[at : at + length]
        at += length
    raise ValueError("too many fields")


def _values(message: memoryview, number: int) -> Iterator[memoryview]:
    return (content for field, content in _fields(message) if field == number)
