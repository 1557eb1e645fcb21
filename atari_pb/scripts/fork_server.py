"""One process that imports torch once and forks a copy of itself for each job, which then starts at once.

Its standard input is a listening socket, to which `forked.py` connects. It ends when the workflow does.
"""

import fcntl
import gc
import json
import multiprocessing
import os
import runpy
import shutil
import signal
import socket
import socketserver
import sys
from importlib import import_module
from pathlib import Path

# These imports start no thread and touch no GPU, either of which would break forking.
_IMPORTS = (
    "atari_pb.scripts.job",
    "atari_pb.scenarios.fine_tune",
    "atari_pb.training.pretrain",
    "atari_pb.suites.atari.environment",
    "atari_pb.report.writer",
    "atari_pb.report.drawing.style",
    "rliable.metrics",
)


def _run_as_client(request: bytes, streams: list[int]) -> None:
    """Run the client's command line, with its streams, working folder and environment."""
    folder, environment, (module, *arguments) = json.loads(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:1] = [folder, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]  # as `python -m` has it
    sys.argv, sys.orig_argv = [module, *arguments], [sys.executable, "-m", module, *arguments]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.modules["numpy"].random.seed()
    runpy.run_module(module, run_name="__main__", alter_sys=True)


class _Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        streams = socket.recv_fds(self.connection, 1, 3)[1]
        job = multiprocessing.get_context("fork").Process(target=_run_as_client, args=(self.rfile.readline(), streams))
        job.start()
        assert job.pid is not None
        # The client sends nothing more, so the next socket event means that it died. SIGIO then ends the job.
        fcntl.fcntl(self.connection, fcntl.F_SETOWN, job.pid)
        fcntl.fcntl(self.connection, fcntl.F_SETFL, os.O_ASYNC)
        try:
            self.wfile.write(b"%d\n" % job.pid)
            job.join()
            self.wfile.write(b"%d\n" % (job.exitcode or 0))
        except ConnectionError:
            job.kill()


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 10**6  # Snakemake sets the limit

    def __init__(self, workflow: int) -> None:
        super().__init__("", _Handler, bind_and_activate=False)
        self.socket, self._workflow = socket.socket(fileno=os.dup(0)), workflow

    def service_actions(self) -> None:
        super().service_actions()
        if os.getppid() != self._workflow:
            shutil.rmtree(Path(self.socket.getsockname()).parent, ignore_errors=True)
            os._exit(0)


if __name__ == "__main__":
    gc.disable()
    for name in _IMPORTS:
        import_module(name)
    import_module("atari_pb.suites.atari.trial").trial_frames()  # so that no job records them again
    gc.freeze()  # or each job's collector would touch, and so copy, all of these pages
    gc.enable()
    _Server(int(sys.argv[1])).serve_forever(poll_interval=0.2)
