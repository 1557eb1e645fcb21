"""The original bucket's layout: `<Game>/<run>/replay_logs/$store$_<field>_ckpt.<n>.gz`."""

from functools import partial

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.npy_stream import NpyStream
from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.transports import Transport, Unavailable
from atari_pb.suites.atari.layouts.arrays import read_arrays
from atari_pb.suites.atari.layouts.common import Request


def _file(request: Request, field: str) -> str:
    prefix = "" if field == "add_count" else "$store$_"
    return f"{request.game.name}/{request.run}/replay_logs/{prefix}{field}_ckpt.{request.checkpoint}.gz"


def main_files(request: Request) -> list[str]:
    return [_file(request, "observation")]


def read(transport: Transport, request: Request) -> SliceWriter:
    try:
        with GzipStream(transport, _file(request, "add_count")) as stream:
            array = NpyStream(stream)
            if array.shape not in ((), (1,)) or array.dtype.kind not in "iu":
                raise stream.corrupt("should hold one whole number")
            add_count = int(array.read(1)[0])
            array.finish_if_near()
    except Unavailable:  # many copies leave it out
        add_count = None
    writer = read_arrays(transport, partial(_file, request), request, add_count)
    writer.origin["add_count"] = add_count
    return writer
