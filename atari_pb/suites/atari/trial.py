"""A little real data, for trying an objective or timing a machine."""

from functools import cache

from atari_pb.data.slice_file import Slice
from atari_pb.specs.jobs import EmulatorSpec, TeacherSpec
from atari_pb.suites.recording import record_teacher


@cache
def trial_slices(rows: int = 200) -> tuple[Slice, ...]:
    """Two games, with 18 actions and with 4."""
    emulators = (EmulatorSpec(game=game, preset="dopamine", max_steps=rows) for game in ("Boxing", "Breakout"))
    return tuple(
        record_teacher(TeacherSpec(emulator=emulator, run=1, checkpoint="last", rows=rows, epsilon=0.1)).opened()
        for emulator in emulators
    )
