import importlib
import os
import sys
from contextlib import suppress

from atari_pb.scheduling.forking import start_fork_server

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and more threads than cores is slow

import pytest
from hypothesis import settings

from atari_pb.suites import SUITES, TASKS
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def toy_suite(monkeypatch):
    monkeypatch.setitem(SUITES.references, "toys", "tests.toys.suite:SUITE")
    for name, task in SUITES["toys"].tasks.items():
        monkeypatch.setitem(TASKS, name, task)


@pytest.fixture
def timm():
    """PyPI's torchvision fails beside a CPU build of torch, for want of two kernels that timm never uses."""
    import torch

    if torch.version.cuda is None and "torchvision" not in sys.modules:
        with suppress(RuntimeError):
            importlib.import_module("torchvision.extension")
        for name in ("nms", "qnms"):
            if not hasattr(torch.ops.torchvision, name):
                torch.library.define(f"torchvision::{name}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    return importlib.import_module("timm")


@pytest.fixture
def server(tmp_path):
    """Serves `server.root` over HTTP on loopback."""
    with Server(tmp_path / "served") as running:
        yield running


@pytest.fixture(scope="session")
def fork_server():
    """The address of one."""
    server = start_fork_server()
    yield os.environ.pop("ATARI_PB_FORK_SERVER")
    server.kill()
    server.wait()


@pytest.fixture(scope="module")
def quick_starts(fork_server):
    """Jobs and workflows skip their imports. It is not for tests in a namespace, or of another copy of the package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATARI_PB_FORK_SERVER", fork_server)
        yield
