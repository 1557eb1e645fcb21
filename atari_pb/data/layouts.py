"""The layouts in which DQN Replay is stored. Checkpoints go by the original bucket's file numbers in all of them.

Each module has `main_files(request)`, the names by which a checkpoint is found, and `read(transport, request)`.
"""

from importlib import import_module
from types import ModuleType

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.transports import Transport, Unavailable
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.suites.atari.games import find_game
from atari_pb.suites.atari.layouts.common import Request, TooFewRows


def _layout(name: str) -> ModuleType:
    return import_module(f"atari_pb.suites.atari.layouts.{name}")


def _requests(spec: DownloadSpec) -> list[Request]:
    return [Request(find_game(spec.game), spec.run, checkpoint, spec.rows) for checkpoint in spec.checkpoints]


def require_checkpoint(layout: str, transport: Transport, spec: DownloadSpec) -> None:
    """Raise unless the source has one of the spec's checkpoints."""
    refusals = []
    for request in _requests(spec):
        for name in _layout(layout).main_files(request):
            try:
                with GzipStream(transport, name, glance=True) as stream:
                    stream.read(1)
                return
            except Unavailable as refusal:
                refusals.append(refusal)
    raise refusals[0]


def read_rows(layout: str, transport: Transport, spec: DownloadSpec) -> SliceWriter:
    """The first rows of the first of the spec's checkpoints that exists and has enough of them."""
    problems: list[Exception] = []
    for request in _requests(spec):
        try:
            writer: SliceWriter = _layout(layout).read(transport, request)
        except (Unavailable, TooFewRows) as problem:
            problems.append(problem)
            if len(spec.checkpoints) > 1:
                log(f"checkpoint {request.checkpoint} is not the last one: {problem}")
        else:
            writer.origin |= {"kind": "download", "layout": layout, "checkpoint": request.checkpoint}
            return writer
    raise next((problem for problem in problems if isinstance(problem, TooFewRows)), problems[0])
