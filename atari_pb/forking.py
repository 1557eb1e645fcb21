"""Forking a process safely, and starting the fork server."""

import gc
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, MutableMapping
from multiprocessing.process import BaseProcess

# Using huge pages, and keeping freed memory for the next update, avoids most of a job's page faults.
_MALLOC = f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**30}"


def forked(work: Callable[[], None]) -> BaseProcess:
    """Fork a process that never garbage-collects inherited objects, since freeing a CUDA object would crash it."""
    collects = gc.isenabled()

    def run() -> None:
        gc.freeze()
        if collects:
            gc.enable()
        work()

    gc.disable()
    try:
        (process := multiprocessing.get_context("fork").Process(target=run)).start()
    finally:
        if collects:
            gc.enable()
    return process


def start_fork_server(environment: MutableMapping[str, str] = os.environ) -> subprocess.Popen[bytes]:
    """Start a fork server, and put its address in `environment`. Early clients wait until it has finished importing."""
    # Not under TMPDIR, since a socket's path may have only about 100 characters.
    address = environment["ATARI_PB_FORK_SERVER"] = f"{tempfile.mkdtemp(prefix='atari-pb-', dir='/tmp')}/socket"
    # Threads do not survive a fork, so the server is single-threaded. Each job then sets its own thread count.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(address)
        listening.listen(socket.SOMAXCONN)
        return subprocess.Popen(
            [sys.executable, "-m", "atari_pb.scripts.fork_server", str(os.getpid())],
            stdin=listening.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"GLIBC_TUNABLES": _MALLOC, **os.environ, **threads},
            start_new_session=True,  # Ctrl-C reaches a job once, through its client
        )
