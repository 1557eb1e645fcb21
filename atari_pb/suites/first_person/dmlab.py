"""DMLab's levels."""

import ctypes
import hashlib
import os
import shutil
from pathlib import Path
from typing import Any

import deepmind_lab
import numpy as np

from atari_pb.errors import UserError
from atari_pb.files import atomic_path
from atari_pb.seeding import derive_seed
from atari_pb.suites.first_person import require_zip
from atari_pb.suites.first_person.environment import WorldEnv
from atari_pb.suites.first_person.tasks import OBSERVATIONS, REPEAT

# IMPALA's nine actions. The entries are yaw, pitch, strafe, forward, fire, jump and crouch.
ACTIONS = np.array(
    [
        (0, 0, 0, 1, 0, 0, 0),
        (0, 0, 0, -1, 0, 0, 0),
        (0, 0, -1, 0, 0, 0, 0),
        (0, 0, 1, 0, 0, 0, 0),
        (-20, 0, 0, 0, 0, 0, 0),
        (20, 0, 0, 0, 0, 0, 0),
        (-20, 0, 0, 1, 0, 0, 0),
        (20, 0, 0, 1, 0, 0, 0),
        (0, 0, 0, 0, 1, 0, 0),
    ],
    np.intc,
)
SEEDS = 10_000
"""The size of the pool of episode seeds. It is finite so that compiled maps can be reused from the cache."""
_CONFIG = {
    "width": str(OBSERVATIONS.width),
    "height": str(OBSERVATIONS.height),
    "fps": "60",
    "logLevel": "WARN",
    "appendCommand": "+set net_enabled 0",  # or it listens for UDP on every interface
}
_LIBC = ctypes.CDLL(None)


class LevelCache:
    """Compiled maps, which all jobs share."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "atari-pb" / "dmlab"

    def _path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.pk3"

    def fetch(self, key: str, pk3_path: str) -> bool:
        if found := self._path(key).is_file():
            shutil.copyfile(self._path(key), pk3_path)
        return found

    def write(self, key: str, pk3_path: str) -> None:
        with atomic_path(self._path(key)) as temporary:
            shutil.copyfile(pk3_path, temporary)


class LabEnv(WorldEnv):
    _lab: Any = None
    is_scored = False
    """Whether maps come from the evaluation pool, which is disjoint from the training pool."""

    def begin(self) -> np.ndarray:
        self._seed, self._steps = int(self.np_random.integers(SEEDS)) + (SEEDS if self.is_scored else 0), -1
        try:
            return self._start()
        except RuntimeError:
            # A stop signal also kills the map compiler. Retry, so that the job can finish its iteration and save.
            self.close()
        try:
            return self._start()
        except RuntimeError as error:
            raise UserError(f"DMLab cannot start {self.task.name}: {error}") from error

    def _start(self) -> np.ndarray:
        if self._lab is None:
            require_zip()
            os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads only slow frames this small
            level = f"contributed/dmlab30/{self.task.name}"
            self._lab = deepmind_lab.Lab(level, ["RGB"], _CONFIG, renderer="software", level_cache=LevelCache())
        self._seed_bots()
        self._lab.reset(seed=self._seed)
        return self._lab.observations()["RGB"]

    def _seed_bots(self) -> None:
        """Reseed libc's `rand()`, which the bots use and which all engines of a process share."""
        _LIBC.srand(derive_seed("bots", self._seed, self._steps) % 2**31)

    def advance(self, action: int) -> tuple[float, np.ndarray | None]:
        self._seed_bots()
        reward = float(self._lab.step(ACTIONS[action], num_steps=REPEAT))
        return reward, self._lab.observations()["RGB"] if self._lab.is_running() else None

    def close(self) -> None:
        if self._lab is not None:
            self._lab.close()
            self._lab = None
