"""The original bucket's layout: `<Game>/<run>/replay_logs/$store$_<field>_ckpt.<n>.gz`."""

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.layouts import Request
from atari_pb.data.npy_stream import NpyStream
from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.transports import Transport, Unavailable
from atari_pb.suites.atari.layouts.arrays import ArrayLayout


class DqnReplay(ArrayLayout):
    def file(self, request: Request, field: str) -> str:
        prefix = "" if field == "add_count" else "$store$_"
        return f"{request.game}/{request.run}/replay_logs/{prefix}{field}_ckpt.{request.checkpoint}.gz"

    def other_files(self, request: Request) -> list[str]:
        return [*super().other_files(request), self.file(request, "add_count")]

    def read(self, transport: Transport, request: Request) -> SliceWriter:
        try:
            with GzipStream(transport, self.file(request, "add_count")) as stream:
                array = NpyStream(stream)
                if array.shape not in ((), (1,)) or array.dtype.kind not in "iu":
                    raise stream.corrupt("should hold one whole number")
                add_count = int(array.read(1)[0])
                array.finish_if_near()
        except Unavailable:  # many copies leave it out
            add_count = None
        writer = self.read_arrays(transport, request, add_count)
        writer.origin["add_count"] = add_count
        return writer


LAYOUT = DqnReplay()
