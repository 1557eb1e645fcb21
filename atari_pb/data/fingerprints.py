"""`results/fingerprints/`: hashes of the transitions behind each download. They outlast a purge of the data."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from atari_pb.data.layouts import layout_named, requests_of
from atari_pb.data.slice_file import SliceWriter
from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.specs.jobs import DownloadSpec, digest


class Fingerprints(BaseModel):
    """One download's hashes. As in `DownloadSpec`, a `content` is None for the data first seen, or else a hash."""

    first_rows: str | None = None
    """The hash of the transitions that were first seen. None for a download made by release 0.1."""
    layout: str | None = None
    source: str | None = None
    """Where the last download came from."""
    passed_over: list[str] = []
    """The sources that precede `source` in the list, and were skipped."""
    content_by_files: dict[str, str | None] = {}
    """The `content` for each `files_fingerprint`, so that planning never reads the same files twice."""
    content_by_folder: dict[str, str | None] = {}
    """The `content` that each folder or URL held when it was last read."""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise UserError(f"{path} is damaged. Delete it, and the current data will count as the original.") from None

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1))


def fingerprints_path(results: Path, spec: DownloadSpec) -> Path:
    name = digest(spec.model_dump(mode="json", include={"run", "checkpoints", "rows"}))
    return results.joinpath("fingerprints", spec.game, f"run{spec.run}-{spec.checkpoints[0]}-{spec.rows}-{name}.json")


def rows_hash(writer: SliceWriter) -> str:
    return writer.opened().header["sha256"][:16]


def files_fingerprint(layout_name: str, folder: Path, spec: DownloadSpec) -> str | None:
    """Return `<checksums>-<sizes>` for the download's files, or None if the folder has none of them.

    Sizes are included because a gzip file may have several members, and ends with only the last member's checksum.
    """
    layout, checksums, sizes = layout_named(layout_name), [], []
    for request in requests_of(spec):
        for name in (*layout.main_files(request), *layout.other_files(request)):
            try:  # plain strings are faster than Paths, and the paper's DAG checks 20,000 files
                sizes.append(os.stat(path := f"{folder}/{name}").st_size)  # noqa: PTH116
                checksums.append((request.checkpoint, layout.checksum(path)))
            except OSError:
                continue
    return f"{digest(checksums)}-{digest(sizes)}" if checksums else None
