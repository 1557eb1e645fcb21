"""The `Layout` base class, and reading transitions through a layout. `catalogue/layouts.py` lists the layouts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from atari_pb.catalogue.layouts import LAYOUTS
from atari_pb.data.gzip_stream import GzipStream, gzip_checksum
from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.transports import Transport, Unavailable
from atari_pb.errors import UserError
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec


@dataclass(frozen=True)
class Request:
    game: str
    run: int
    checkpoint: int
    rows: int


class TooFewRows(UserError):
    def __init__(self, place: str, found: int, wanted: int) -> None:
        super().__init__(f"{place} holds {found:,} transitions, and {wanted:,} are needed. Ask for fewer rows.")


class Layout(ABC):
    """A way to store a data set. A layout whose files are not gzip must override `glance` and `checksum`."""

    caveat = ""
    """The warning that `atari-pb slice` prints for transitions that have not been through `corrected`."""

    @abstractmethod
    def main_files(self, request: Request) -> list[str]:
        """Return the file names that identify the checkpoint. The source needs to have only one of them."""

    def other_files(self, request: Request) -> list[str]:
        """Return the other files that `read` may open."""
        return []

    @abstractmethod
    def read(self, transport: Transport, request: Request) -> SliceWriter:
        """Read the first transitions. Raise `Unavailable` or `TooFewRows` if another checkpoint should be tried."""

    def corrected(self, writer: SliceWriter, roms: Path | None) -> SliceWriter:
        """Correct known faults of this layout's data. This is the workflow's last step in making a slice."""
        return writer

    def glance(self, transport: Transport, name: str) -> None:
        """Raise unless the file exists and its first bytes are valid."""
        with GzipStream(transport, name, glance=True) as stream:
            stream.read(1)

    def checksum(self, path: str) -> str:
        """Return a cheap checksum of the file's content."""
        return gzip_checksum(path)


def layout_named(name: str) -> Layout:
    return LAYOUTS[name]


def requests_of(spec: DownloadSpec) -> list[Request]:
    return [Request(spec.game, spec.run, checkpoint, spec.rows) for checkpoint in spec.checkpoints]


def require_checkpoint(layout: str, transport: Transport, spec: DownloadSpec) -> None:
    """Raise unless the source has one of the spec's checkpoints."""
    refusals = []
    for request in requests_of(spec):
        for name in layout_named(layout).main_files(request):
            try:
                return layout_named(layout).glance(transport, name)
            except Unavailable as refusal:
                refusals.append(refusal)
    raise refusals[0]


def read_rows(layout: str, transport: Transport, spec: DownloadSpec) -> SliceWriter:
    """Read `spec.rows` transitions from the first of the spec's checkpoints that exists and has enough."""
    problems: list[Exception] = []
    for request in requests_of(spec):
        try:
            writer = layout_named(layout).read(transport, request)
        except (Unavailable, TooFewRows) as problem:
            problems.append(problem)
            if len(spec.checkpoints) > 1:
                log(f"checkpoint {request.checkpoint} is not the last one: {problem}")
        else:
            writer.origin |= {"kind": "download", "layout": layout, "checkpoint": request.checkpoint}
            return writer
    raise next((problem for problem in problems if isinstance(problem, TooFewRows)), problems[0])
