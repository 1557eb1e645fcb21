import os

from atari_pb.forking import start_fork_server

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


@pytest.fixture(scope="session")
def timm():
    from atari_pb.models.timm_network import import_timm

    return import_timm()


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
