"""Loading a ROM into ALE, and playing a step."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from atari_pb.errors import UserError
from atari_pb.suites.atari.games import Game
from atari_pb.suites.atari.qbert import QbertConsole
from atari_pb.suites.atari.score_counters import points_earned

FRAME_SKIP = 4
_CARTRIDGE_BYTES = (2048, 4096, 8192, 12288, 16384, 32768)

ALEInterface.setLoggerMode(LoggerMode.Error)


def rom_path(game: Game, folder: Path | str | None = None) -> Path:
    """Return the game's ROM in `folder` if it is there, or else the ROM that comes with ale-py."""
    if folder is not None:
        if not Path(folder).is_dir():
            raise UserError(f"The ROM folder {folder} does not exist.")
        own = Path(folder) / f"{game.rom}.bin"
        if own.exists():
            # Check first, since ALE exits the process on a file that is not a cartridge. A ROM with an unknown hash,
            # such as an older release, is accepted: ALE identifies it by its file name.
            if own.stat().st_size not in _CARTRIDGE_BYTES or ALEInterface.isSupportedROM(own) not in (None, game.rom):
                raise UserError(f"{own} is not a ROM of {game.name}.")
            return own
    return Path(str(roms.get_rom_path(game.rom)))


def console_seed(seed: int | None) -> int:
    """Derive the console's seed as ale-py does, so that a seed gives the same episode here and in ale-py."""
    return int(np.random.SeedSequence(seed).generate_state(2).astype(np.int32)[1])


def power_on(
    rom: Path, sticky_probability: float, seed: int, mode: int | None = None, frames: int = 1, portable: bool = True
) -> ALEInterface:
    """Return a console with `rom` loaded. `mode` indexes the game's modes, and an action lasts `frames` frames."""
    if rom.stem == "qbert" and portable:
        ale: ALEInterface = QbertConsole(frames)
    else:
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
    """Apply one action per frame. Return the last two screens max-pooled, and the points earned."""
    reward = sum(map(ale.act, pressed[:-1]))
    screen = ale.getScreenGrayscale()
    reward += ale.act(pressed[-1])
    return np.maximum(screen, ale.getScreenGrayscale(), out=screen), points_earned(game, reward)
