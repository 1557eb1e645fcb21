"""A small amount of real data, for trying an objective or timing a machine."""

import io
from contextlib import redirect_stderr
from functools import cache

import numpy as np

from atari_pb.data.slice_file import Slice
from atari_pb.specs.jobs import EmulatorSpec, TeacherSpec
from atari_pb.specs.task import Observations
from atari_pb.suites.recording import record_teacher


@cache
def trial_slices(rows: int = 200) -> tuple[Slice, ...]:
    """Record a short slice of Boxing (18 actions) and one of Breakout (4 actions)."""
    emulators = (EmulatorSpec(game=game, preset="dopamine", max_steps=rows) for game in ("Boxing", "Breakout"))
    specs = (TeacherSpec(emulator=each, run=1, checkpoint="last", rows=rows, epsilon=0.1) for each in emulators)
    with redirect_stderr(io.StringIO()):  # its progress would mean nothing to the user
        return tuple(record_teacher(spec).opened() for spec in specs)


def trial_frames() -> np.ndarray:
    return np.stack([piece.frames[row : row + 4] for row in (20, 30, 40, 50) for piece in trial_slices(60)])


def trial_images(observations: Observations) -> np.ndarray:
    """Eight stacks from both games as floats in [0, 1], stretched to any suite's observations."""
    (channels, *sides), stacks = observations.shape, trial_frames()
    picked = (
        np.linspace(0, have - 1, want).round().astype(int)
        for have, want in zip(stacks.shape[1:], (channels, *sides), strict=True)
    )
    return stacks[np.ix_(np.arange(len(stacks)), *picked)].astype(np.float32) / 255
