"""ViZDoom's scenarios. Each environment's engine is a process of its own."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import vizdoom

from atari_pb.errors import UserError
from atari_pb.suites.first_person.environment import WorldEnv
from atari_pb.suites.first_person.tasks import OBSERVATIONS, REPEAT

cv2.setNumThreads(0)  # frames are too small to gain from threads
_FAILURES = (
    vizdoom.ViZDoomErrorException,
    vizdoom.ViZDoomUnexpectedExitException,
    vizdoom.ViZDoomIsNotRunningException,
    vizdoom.MessageQueueException,
    vizdoom.SharedMemoryException,
)


@cache
def _watched_folder(process: int) -> tuple[str, subprocess.Popen[bytes]]:
    """Return the folder of this process's engines, and the watchdog that kills them when the process exits."""
    folder = tempfile.mkdtemp(prefix="atari-pb-vizdoom-")
    command = [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), folder]
    quiet = subprocess.DEVNULL
    return folder, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Block SIGINT and SIGTERM in processes started here, so that the job can finish its iteration and save."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class DoomEnv(WorldEnv):
    """A ViZDoom scenario. Each action presses one of its buttons."""

    _game: vizdoom.DoomGame | None = None

    def _started(self) -> vizdoom.DoomGame:
        game = vizdoom.DoomGame()
        game.load_config(f"{vizdoom.scenarios_path}/{self.task.name.removeprefix('vizdoom_')}.cfg")
        game.set_window_visible(False)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)  # its smallest
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        with _signals_blocked():
            folder = _watched_folder(os.getpid())[0]
            game.set_doom_config_path(f"{folder}/{id(self)}.ini")
            with chdir(folder):
                game.init()
        for shared in Path("/dev/shm").glob(f"ViZDoom*{game.get_instance_id()}"):
            shared.unlink()  # both sides have it open by now, and a kill would leave it behind
        self._buttons = np.eye(game.get_available_buttons_size()).tolist()
        return game

    @contextmanager
    def _engine(self) -> Iterator[vizdoom.DoomGame]:
        try:
            self._game = self._game or self._started()
            yield self._game
        except _FAILURES as error:
            raise UserError(
                f"ViZDoom's engine for {self.task.name} has died, as when it is killed or memory runs out: {error} "
                "The same command resumes from the last saved state."
            ) from None

    @staticmethod
    def _screen(game: vizdoom.DoomGame) -> np.ndarray:
        state = game.get_state()
        assert state is not None
        size = (OBSERVATIONS.width, OBSERVATIONS.height)
        return cv2.resize(state.screen_buffer, size, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)

    def begin(self) -> np.ndarray:
        with self._engine() as game:
            game.set_seed(int(self.np_random.integers(2**31)))
            game.new_episode()
            return self._screen(game)

    def advance(self, action: int) -> tuple[float, np.ndarray | None]:
        with self._engine() as game:
            reward = game.make_action(self._buttons[action], REPEAT)
            return reward, None if game.is_episode_finished() else self._screen(game)

    def close(self) -> None:
        if self._game is not None:
            self._game.close()
            self._game = None
