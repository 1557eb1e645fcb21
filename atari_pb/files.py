"""Atomic file writes, and the format stamps and checksums of stored files."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from atari_pb import __version__
from atari_pb.errors import UserError

Header = dict[str, Any]
"""A stored file's JSON. Its keys depend on the format, and on the release that wrote it."""


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte-order mark, or else a Western Windows code page."""
    from charset_normalizer import from_bytes

    # Detection misreads short files. With no sample, the first encoding that fits is used, and cp850 always fits.
    encodings = ["utf_8", "utf_16", "cp1252", "cp850"]
    return str(from_bytes(content, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False).best())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it, and it will be made again.") from None


def read_tensor_header(path: Path) -> Header:
    """Read the `atari_pb` header of a safetensors file, without loading its tensors."""
    try:
        with path.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            header = json.loads(json.loads(file.read(length))["__metadata__"]["atari_pb"])
        _check_seal(path, header)
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete it, and it will be made again.") from None
    return header


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def package_versions() -> dict[str, str]:
    versions = {"atari_pb": __version__}
    for package in ("torch", "ale-py"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def stamp(kind: str, version: int) -> Header:
    """The fields that every stored file starts with."""
    return {"format": kind, "format_version": version, "versions": package_versions()}


def _checksum(header: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps({key: header[key] for key in header if key != "checksum"}).encode()).hexdigest()


def sealed(header: Header) -> Header:
    """Return the header with a checksum of its content. Every format has this checksum from version 2 on."""
    return header | {"checksum": _checksum(header)}


def _check_seal(path: Path, header: Mapping[str, Any]) -> None:
    if ("checksum" in header or header.get("format_version") != 1) and header.get("checksum") != _checksum(header):
        raise UserError(f"{path} is damaged: it fails its checksum. Delete it, and it will be made again.")


def check_stamp(path: Path, header: object, kind: str, version: int) -> None:
    if not isinstance(header, Mapping) or header.get("format") != kind:
        raise UserError(f"{path} is not an atari-pb {kind} file.")
    found = header.get("format_version")
    if not isinstance(found, int) or found > version:
        raise UserError(f"{path} has {kind} format {found}, and this release reads up to {version}. Upgrade atari-pb.")
    _check_seal(path, header)
