"""The Atari games, on ALE."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atari_pb.errors import UserError
from atari_pb.files import sha256_of
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.task import TaskSpec
from atari_pb.suites.atari.games import ALL_GAMES, find_game
from atari_pb.suites.atari.presets import PRESETS
from atari_pb.suites.base import Env, Start, Suite

if TYPE_CHECKING:
    import numpy as np

    from atari_pb.data.episodes import Recording
    from atari_pb.data.frames import FrameReader


class Atari(Suite):
    label, tasks, presets = "Atari", ALL_GAMES, PRESETS

    def make_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        from atari_pb.suites.atari.environment import AtariEnv

        return AtariEnv.from_spec(spec, roms)

    def make_ram_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        from atari_pb.suites.atari.ram_environment import RamEnv

        return RamEnv(spec, roms)

    def read_ram(self, env: Any) -> "np.ndarray":
        return env.ale.getRAM()

    def save_state(self, env: Any) -> bytes:
        from atari_pb.suites.atari.segments import save_state

        return save_state(env)

    def make_segment_env(self, spec: EmulatorSpec, start: Start, steps: int, roms: Path | None = None) -> Env:
        from atari_pb.suites.atari.segments import SegmentEnv

        return SegmentEnv(spec, start, steps, roms)

    def find(self, spelling: str) -> TaskSpec | None:
        with suppress(UserError):
            return find_game(spelling)
        return None

    def teach(self, env: Any) -> int:
        from atari_pb.suites.atari.teachers import TEACHERS

        return TEACHERS[env.game.name](env.ale)

    def frame_reader(self, recording: "Recording", task: TaskSpec) -> "FrameReader":
        from atari_pb.suites.atari.frames import AtariFrames

        return AtariFrames(recording, task)

    def from_full_set(self, task: str) -> list[tuple[int, bool]]:
        from atari_pb.suites.atari.action_sets import from_full_set

        return from_full_set(ALL_GAMES[task])

    def own_file(self, task: str, roms: Path) -> Path:
        return roms / f"{ALL_GAMES[task].rom}.bin"

    def provenance(self, task: str, roms: Path | None = None) -> dict[str, str]:
        from atari_pb.suites.atari.console import rom_path

        return {"rom_sha256": sha256_of(rom_path(ALL_GAMES[task], roms))}


SUITE = Atari()
