"""A fake of DMLab's Python API, as strict about types and states as the engine's source is.

It has the real engine's habits too: it opens a port, keeps a temporary folder, and has bots that draw from `rand()`.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np

LEVELS = [f"contributed/dmlab30/{name}_small" for name in ("explore_goal_locations", "lasertag_three_opponents")]
EPISODE_FRAMES = 40
compiled, actions, sockets = [], [], []
compiler = ["true"]
"""The command that stands for the compiling of a map."""


class Lab:
    """Its image is red by the seed, green by the time, and blue by the bots. Going forward pays 1 a frame."""

    def __init__(self, level, observations, config={}, renderer="software", level_cache=None):  # noqa: B006
        if level not in LEVELS or renderer not in ("software", "hardware"):
            raise RuntimeError("Failed to connect RL API")
        if not isinstance(observations, list) or not set(observations) <= {"RGB", "RGB_INTERLEAVED"}:
            raise ValueError("Unknown observation")
        if not all(isinstance(each, str) for pair in config.items() for each in pair):
            raise TypeError("config must map strings to strings")
        self._names, self._cache, self._frames = observations, level_cache, EPISODE_FRAMES
        self._size, self._closed = (int(config.get("height", 240)), int(config.get("width", 320))), False
        self._bots, self._has_bots, self._logs = 0, "lasertag" in level, config.get("logLevel", "INFO") == "INFO"
        self._folder, self.render_threads = tempfile.mkdtemp(prefix="dmlab_temp_folder_"), os.getenv("LP_NUM_THREADS")
        if "+set net_enabled 0" not in config.get("appendCommand", ""):
            sockets.append(socket.socket(type=socket.SOCK_DGRAM))
            sockets[-1].bind(("127.0.0.1", 0))

    def reset(self, episode=-1, seed=None):
        if self._closed:
            raise RuntimeError("The environment is closed")
        if type(seed) is not int or not -(2**31) <= seed < 2**31:
            raise TypeError("seed must be a C int")
        with tempfile.TemporaryDirectory() as folder:
            level = Path(folder) / "map.pk3"
            if not (self._cache and self._cache.fetch(f"map/{seed}", str(level))):
                if subprocess.run(compiler).returncode or not shutil.which("zip"):
                    raise RuntimeError("Failed to compile map")
                compiled.append(seed)
                level.write_text(str(seed))
                if self._cache:
                    self._cache.write(f"map/{seed}", str(level))
            self._seed, self._frames = int(level.read_text()), 0
        if self._logs:
            print("Maze Generated")
        return True

    def is_running(self):
        return self._frames < EPISODE_FRAMES

    def _require_running(self):
        if self._closed or not self.is_running():
            raise RuntimeError("Environment in wrong status")

    def step(self, action, num_steps=1):
        self._require_running()
        if not isinstance(action, np.ndarray) or action.dtype != np.intc or action.shape != (7,):
            raise ValueError("action must have dtype np.intc and shape (7,)")
        if np.abs(action[:2]).max() > 512 or np.abs(action[2:4]).max() > 1 or not set(action[4:]) <= {0, 1}:
            raise ValueError("action out of range")
        if os.environ.get("FAKE_LAB_DIES_UNLESS_IN", str(os.getpid())) != str(os.getpid()):
            os._exit(139)
        actions.append(action.tolist())
        self._frames += num_steps
        self._bots = ctypes.CDLL(None).rand() % 256 * self._has_bots
        return float(num_steps * (action[3] == 1))

    def observations(self):
        self._require_running()
        picture = np.empty((*self._size, 3), np.uint8)
        picture[:] = self._seed % 256, self._frames, self._bots
        return {
            name: picture if name == "RGB_INTERLEAVED" else picture.transpose(2, 0, 1).copy() for name in self._names
        }

    def close(self):
        self._closed = True
        shutil.rmtree(self._folder, ignore_errors=True)
