"""What a layout is, and reading rows through one. `catalogue/layouts.py` lists them."""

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
    """A way to store a data set. One whose files are not gzip overrides `glance` and `checksum`."""

    caveat = ""
    """What `atari-pb slice` says of rows that have not been through `corrected`."""

    @abstractmethod
    def main_files(self, request: Request) -> list[str]:
        """The names by which a checkpoint is found: any one of them will do."""

    def other_files(self, request: Request) -> list[str]:
        """What else `read` may open."""
        return []

    @abstractmethod
    def read(self, transport: Transport, request: Request) -> SliceWriter:
        """The first rows. Raises `Unavailable` or `TooFewRows` where another checkpoint should be tried."""

    def corrected(self, writer: SliceWriter, roms: Path | None) -> SliceWriter:
        """The workflow's last step in making a slice."""
        return writer

    def glance(self, transport: Transport, name: str) -> None:
        """Raise unless the file is there, and starts as it should."""
        with GzipStream(transport, name, glance=True) as stream:
            stream.read(1)

    def checksum(self, path: str) -> str:
        """Something quick to get that follows a file's content."""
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
    """The first rows of the first of the spec's checkpoints that exists and has enough of them."""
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
