"""`results/fingerprints/`: which rows each download's name stands for. It outlasts a purge of slices and downloads."""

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
    """One download's fingerprints. A `content` is `DownloadSpec`'s: None for the first rows seen, or a hash."""

    first_rows: str | None = None
    """The hash of the first rows seen. Release 0.1 kept none."""
    layout: str | None = None
    source: str | None = None
    """Where the last download came from."""
    passed_over: list[str] = []
    """The sources that stood before that one in the list."""
    content_by_files: dict[str, str | None] = {}
    """The content by `files_fingerprint`, so that planning reads no rows twice."""
    content_by_folder: dict[str, str | None] = {}
    """What each folder or URL held when it was last seen."""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise UserError(f"{path} is damaged. Delete it, and today's data will pass for the first.") from None

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1))


def fingerprints_path(results: Path, spec: DownloadSpec) -> Path:
    name = digest(spec.model_dump(mode="json", include={"run", "checkpoints", "rows"}))
    return results.joinpath("fingerprints", spec.game, f"run{spec.run}-{spec.checkpoints[0]}-{spec.rows}-{name}.json")


def rows_hash(writer: SliceWriter) -> str:
    return writer.opened().header["sha256"][:16]


def files_fingerprint(layout_name: str, folder: Path, spec: DownloadSpec) -> str | None:
    """`<checksums>-<sizes>` of the download's files, or None if the folder has none of them.

    The sizes count since a gzip file may have several parts, and ends with the checksum of the last alone.
    """
    layout, checksums, sizes = layout_named(layout_name), [], []
    for request in requests_of(spec):
        for name in (*layout.main_files(request), *layout.other_files(request)):
            try:  # paths as text: the paper's DAG comes here for 20,000 files
                sizes.append(os.stat(path := f"{folder}/{name}").st_size)  # noqa: PTH116
                checksums.append((request.checkpoint, layout.checksum(path)))
            except OSError:
                continue
    return f"{digest(checksums)}-{digest(sizes)}" if checksums else None
