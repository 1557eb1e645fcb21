import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and more threads than cores is slow

import pytest
from hypothesis import settings

from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def server(tmp_path):
    """Serves `server.root` over HTTP on loopback."""
    with Server(tmp_path / "served") as running:
        yield running
