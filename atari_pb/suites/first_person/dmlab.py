"""DMLab's levels. This follows the engine's source, and has met only a fake of it."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Any

import deepmind_lab
import numpy as np

from atari_pb.files import atomic_path
from atari_pb.suites.first_person.environment import WorldEnv
from atari_pb.suites.first_person.tasks import OBSERVATIONS, REPEAT

# IMPALA's nine. The entries are yaw, pitch, strafe, forward, fire, jump and crouch.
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
"""Episodes draw their seeds from this many, since the cache helps only where a map comes again."""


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
    """Whether its maps come from a second pool, which no training meets."""

    def begin(self) -> np.ndarray:
        if self._lab is None:
            config = {"width": str(OBSERVATIONS.width), "height": str(OBSERVATIONS.height), "fps": "60"}
            level = f"contributed/dmlab30/{self.task.name}"
            self._lab = deepmind_lab.Lab(level, ["RGB"], config, renderer="software", level_cache=LevelCache())
        self._lab.reset(seed=int(self.np_random.integers(SEEDS)) + (SEEDS if self.is_scored else 0))
        return self._lab.observations()["RGB"]

    def advance(self, action: int) -> tuple[float, np.ndarray | None]:
        reward = float(self._lab.step(ACTIONS[action], num_steps=REPEAT))
        return reward, self._lab.observations()["RGB"] if self._lab.is_running() else None

    def close(self) -> None:
        if self._lab is not None:
            self._lab.close()
            self._lab = None
