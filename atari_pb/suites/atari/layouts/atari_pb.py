"""The authors' layout: `<Game>/<field>_<run>_<n>.gz`, for DQN Replay's files and their own Far-OOD ones."""

from functools import partial

from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.transports import Transport
from atari_pb.suites.atari.layouts.arrays import read_arrays
from atari_pb.suites.atari.layouts.common import Request


def _file(request: Request, field: str) -> str:
    return f"{request.game.name}/{field}_{request.run}_{request.checkpoint}.gz"


def main_files(request: Request) -> list[str]:
    return [_file(request, "observation")]


def read(transport: Transport, request: Request) -> SliceWriter:
    return read_arrays(transport, partial(_file, request), request)
