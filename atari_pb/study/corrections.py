"""Stored runs that a later fix made wrong."""

from pathlib import Path

from atari_pb.errors import UserError
from atari_pb.files import read_json
from atari_pb.specs.jobs import EmulatorSpec, digest
from atari_pb.suites.atari.score_counters import FALSE_JUMPS

_FEWEST_STEPS_TO_FILL = 1000


def corrected(path: Path, emulator: EmulatorSpec) -> Path:
    """`path`, or a new name if release 0.1 made that file and an episode was long enough to fill its score counter."""
    if emulator.game not in FALSE_JUMPS or emulator.max_steps < _FEWEST_STEPS_TO_FILL:
        return path
    stem, _, suffix = path.stem.rpartition("-")
    again = path.with_stem(f"{stem}-{digest([suffix, 'score counters'])}")
    try:
        with path.open("rb") as file:
            if b'"format_version": 1,' not in file.read(80):
                return path
        longest = max(episode["length"] for episode in read_json(path)["episodes"])
    except FileNotFoundError:
        return again if again.exists() else path
    except (UserError, LookupError):  # the report says what is wrong with it
        return path
    return again if longest >= _FEWEST_STEPS_TO_FILL else path
