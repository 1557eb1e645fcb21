"""Loading a ROM into ALE, playing a step, and turning the screen into a frame."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from atari_pb.errors import UserError
from atari_pb.suites.atari.games import FRAME_SHAPE, Game
from atari_pb.suites.atari.score_counters import points_earned

FRAME_SKIP = 4
_USUAL_SCREEN, _BANDS = (210, 160), 42
_CARTRIDGE_BYTES = (2048, 4096, 8192, 12288, 16384, 32768)

ALEInterface.setLoggerMode(LoggerMode.Error)
cv2.setNumThreads(0)  # frames are too small to share out, and jobs have their own cores


def rom_path(game: Game, folder: Path | str | None = None) -> Path:
    """The game's ROM in `folder` if it is there, or else the one that comes with ale-py."""
    if folder is not None:
        if not Path(folder).is_dir():
            raise UserError(f"The ROM folder {folder} does not exist.")
        own = Path(folder) / f"{game.rom}.bin"
        if own.exists():
            # ALE ends the whole process on a file that is no cartridge. One whose hash it does not know,
            # as the older ROMs', it runs by its file name.
            if own.stat().st_size not in _CARTRIDGE_BYTES or ALEInterface.isSupportedROM(own) not in (None, game.rom):
                raise UserError(f"{own} is not a ROM of {game.name}.")
            return own
    return Path(str(roms.get_rom_path(game.rom)))


def console_seed(seed: int | None) -> int:
    """The console's seed, derived as ale-py does, so one seed means one episode in both."""
    return int(np.random.SeedSequence(seed).generate_state(2).astype(np.int32)[1])


def power_on(rom: Path, sticky_probability: float, seed: int, mode: int | None = None, frames: int = 1) -> ALEInterface:
    """A console with `rom` loaded. `mode` is an index into the game's list of modes, and an action lasts `frames`."""
    ale = ALEInterface()
    ale.setInt("frame_skip", frames)
    ale.setFloat("repeat_action_probability", sticky_probability)
    ale.setInt("random_seed", seed)
    ale.loadROM(rom)
    if mode is not None:
        modes = ale.getAvailableModes()
        if not 0 <= mode < len(modes):
            raise UserError(f"{rom.stem} has modes 0 to {len(modes) - 1}, so it has no mode {mode}.")
        ale.setMode(modes[mode])
    return ale


def play_step(ale: ALEInterface, game: str, pressed: Sequence[Action]) -> tuple[np.ndarray, int]:
    """Press one action a frame. Returns the maximum of the last two screens, and the points earned."""
    reward = sum(map(ale.act, pressed[:-1]))
    screen = ale.getScreenGrayscale()
    reward += ale.act(pressed[-1])
    return np.maximum(screen, ale.getScreenGrayscale(), out=screen), points_earned(game, reward)


def shrink(screen: np.ndarray, bilinear: bool = False) -> np.ndarray:
    return cv2.resize(screen, FRAME_SHAPE, interpolation=cv2.INTER_LINEAR if bilinear else cv2.INTER_AREA)


class Shrinker:
    """Does what `shrink` does, for one screen after another. The next call overwrites the frame that it returns.

    By area, each band of five lines makes two lines of the frame, whatever the others show. Few bands change in a step.
    """

    def __init__(self, bilinear: bool) -> None:
        self._bilinear, self._frame = bilinear, np.zeros(FRAME_SHAPE, np.uint8)
        self._bands = np.zeros(_USUAL_SCREEN, np.uint8).reshape(_BANDS, -1)

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        if self._bilinear or screen.shape != _USUAL_SCREEN:
            return shrink(screen, self._bilinear)
        bands = screen.reshape(_BANDS, -1)
        (changed,) = (bands.view(np.uint64) != self._bands.view(np.uint64)).any(axis=1).nonzero()
        if count := len(changed):
            self._bands[changed] = lines = bands.take(changed, axis=0)
            small = cv2.resize(lines.reshape(5 * count, -1), (FRAME_SHAPE[1], 2 * count), interpolation=cv2.INTER_AREA)
            self._frame.reshape(_BANDS, -1)[changed] = small.reshape(count, -1)
        return self._frame
