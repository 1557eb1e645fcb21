"""TFRecord files of tf.train.Example messages, without TensorFlow."""

from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

from atari_pb.data.gzip_stream import GzipStream

LARGEST_RECORD = 256 * 1024 * 1024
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
        except DecodeError as error:
            raise stream.corrupt(f"holds a record that is not a tf.train.Example ({error})") from None


def _example_class() -> Any:
    """Build the class of tf.train.Example messages. A protobuf map is stored as a list of its entries."""
    file, Field = FileDescriptorProto(name="example.proto"), FieldDescriptorProto
    messages: dict[str, dict[str, Any]] = {
        "Example": {"features": ".Features"},
        "Features": {"entries": ".Entry"},
        "Entry": {"name": Field.TYPE_STRING, "feature": ".Feature"},
        "Feature": {"texts": ".Bytes", "floats": ".Floats", "integers": ".Integers"},
        "Bytes": {"values": Field.TYPE_BYTES},
        "Floats": {"values": Field.TYPE_FLOAT},
        "Integers": {"values": Field.TYPE_INT64},
    }
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            label = Field.LABEL_REPEATED if key in ("entries", "values") else Field.LABEL_OPTIONAL
            message.field.add(
                name=key, number=number, label=label, **{"type_name" if isinstance(kind, str) else "type": kind}
            )
    return GetMessages([file])["Example"]


_Example = _example_class()


def parse_example(record: bytes) -> dict[str, Feature]:
    example: dict[str, Feature] = {}
    for entry in _Example.FromString(record).features.entries:
        for kind, held in entry.feature.ListFields():
            number = {"floats": np.float32, "integers": np.int64}.get(kind.name)
            example[entry.name] = np.array(held.values, number) if number else list(held.values)
    return example
