"""Converting a user's recordings to a slice file, a few megabytes at a time."""

import math
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

import numpy as np

from atari_pb.data.episodes import CheckedSteps, Recording
from atari_pb.data.quality import Quality, add_warnings
from atari_pb.data.row_order import RowOrder
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.progress import Progress
from atari_pb.specs.jobs import EmulatorSpec, TeacherSpec
from atari_pb.specs.task import TaskSpec
from atari_pb.suites import DEFAULT_SUITE, suite_of

_BYTES_AT_ONCE, _FEWEST_FRAMES, _STEPS_AT_ONCE = 4 << 20, 8, 1 << 16
_RANDOM_ROWS = 2000


def check_recording(recording: Recording, task: TaskSpec, action_set: str | None = None) -> int:
    """Run the checks that do not read frames, and return the number of transitions."""
    steps = CheckedSteps(recording, task, action_set)
    suite_of(task.name).frame_reader(recording, task)
    for start in range(0, steps.rows, _STEPS_AT_ONCE):
        steps.read(start, min(start + _STEPS_AT_ONCE, steps.rows))
    return steps.rows


class MinimalActions:
    """Maps actions of the full set to the task's minimal set, and counts those without an exact match."""

    def __init__(self, task: TaskSpec) -> None:
        self._name, self._table = task.name, np.array(suite_of(task.name).from_full_set(task.name))
        self._changed = 0

    def __call__(self, actions: np.ndarray | int) -> np.ndarray:
        self._changed += int((self._table[actions, 1] == 0).sum())
        return self._table[actions, 0]

    def warnings(self) -> list[str]:
        problem = f"some actions are not in {self._name}'s minimal set, and became the nearest that is"
        return [problem] if self._changed else []


@cache
def _random_play(game: str) -> Transitions:
    from atari_pb.suites.recording import record

    emulator = EmulatorSpec(game=game, preset="dopamine", max_steps=500)
    spec = TeacherSpec(emulator=emulator, run=1, checkpoint="last", rows=_RANDOM_ROWS, epsilon=1)
    return record(spec, "random", lambda *_: 0).opened().transitions(0, _RANDOM_ROWS)


def row_order(task: TaskSpec) -> RowOrder:
    """Return an order check. It tests action timing only on Atari, whose emulator is fast and always installed."""
    return RowOrder(partial(_random_play, task.name) if suite_of(task.name) is DEFAULT_SUITE else None)


def import_recordings(
    recordings: Iterable[Recording],
    task: TaskSpec,
    rows: range,
    action_set: str | None = None,
    spill_folder: Path | None = None,
) -> SliceWriter:
    """Import a range of transitions, numbered across all the recordings, which must have the same keys."""
    writer, progress = SliceWriter(task.name, spill_folder), Progress("rows", len(rows))
    quality, minimal, warnings, passed = None, None, dict[str, None](), 0
    for recording in recordings:
        steps = CheckedSteps(recording, task, action_set)
        first, stop, passed = max(0, rows.start - passed), min(steps.rows, rows.stop - passed), passed + steps.rows
        if first >= stop:
            continue
        if quality is None:
            order = RowOrder() if "actions" in recording.lacks else row_order(task)
            quality, writer.lacks = Quality(recording.lacks, order), recording.lacks
            writer.starts_episode = first == 0 or bool(steps.read(first - 1, first).ends[0])
        warnings |= dict.fromkeys(recording.warnings)
        frames, stored = suite_of(task.name).frame_reader(recording, task), recording.arrays["observations"]
        at_once = max(_FEWEST_FRAMES, _BYTES_AT_ONCE // (stored.dtype.itemsize * math.prod(frames.shape)))
        for start in range(first, stop, at_once):
            part = steps.read(start, min(start + at_once, stop))
            if steps.full_actions:
                minimal = minimal or MinimalActions(task)
                part = part._replace(actions=minimal(part.actions))
            writer.add(transitions := Transitions(frames.read(start, part.ends), *part))
            quality.see(transitions, recording.place)
            if len(rows) > at_once:
                progress.update(writer.rows)
        if stop == stored.shape[0] - 1:
            stored[stop : stop + 1]  # read the final frame too, since a stream checks its CRC only at the end
        if writer.rows == len(rows):
            if not part.ends[-1] and "rewards" not in writer.lacks:
                writer.tail_return = _return_from(steps, stop, task)
            break
    add_warnings(
        writer, [*(quality.warnings() if quality else ()), *warnings, *(minimal.warnings() if minimal else ())]
    )
    return writer


def _return_from(steps: CheckedSteps, first: int, task: TaskSpec) -> float | None:
    """The return from row `first` to the end of that row's episode, if the recording has it."""
    total = 0.0
    for start in range(first, steps.rows, _STEPS_AT_ONCE):
        part = steps.read(start, min(start + _STEPS_AT_ONCE, steps.rows))
        ends = np.flatnonzero(part.ends)
        total += float(task.learnt_rewards(part.rewards[: ends[0] + 1 if len(ends) else None].astype(float)).sum())
        if len(ends):
            return total
    return None
