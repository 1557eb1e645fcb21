"""The start states of evaluation segments (short episodes), spread over an action log that is held out from cloning."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from atari_pb.errors import UserError
from atari_pb.files import Header, package_versions
from atari_pb.scenarios.evaluator import Episode
from atari_pb.scenarios.open_data import StartsSpec
from atari_pb.scenarios.open_data.action_log import ActionLog, read_packed, write_packed
from atari_pb.specs.jobs import EmulatorSpec, check_name_fits
from atari_pb.suites import TASKS, make_env, suite_of
from atari_pb.suites.base import Start

FORMAT = ("start states", 2)
_MIDDLE = (0.1, 0.7)
"""Segments start in this part of an episode, since episodes begin alike and have little reward left near the end."""


def _middle(log: ActionLog, first: int, length: int) -> np.ndarray:
    """Return an episode's middle steps. One that reaches the step limit is stuck, so it ends at its last reward."""
    if length == log.settings.emulator.max_steps:
        length = len(np.trim_zeros(log.points[first : first + length], "b")) or length
    return first + np.arange(1 + int(_MIDDLE[0] * length), int(_MIDDLE[1] * length))


def start_rows(log: ActionLog, count: int) -> list[int]:
    """Return `count` evenly spaced steps of the log, from the middle of its episodes."""
    spans = zip(accumulate(log.lengths, initial=0), log.lengths, strict=False)
    rows = np.concatenate([_middle(log, *span) for span in spans])
    if len(rows := rows[rows < log.settings.rows]) < count:
        raise UserError(
            f"The log of {log.settings.emulator.game} has {len(rows):,} states to start a segment from, "
            f"and play.episodes asks for {count:,}. Lower that, or raise open_data.rows."
        )
    return rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)].tolist()


def logged_segments(log: ActionLog, count: int, steps: int) -> list[Episode]:
    """Return the demonstrator's own actions and score from each start state."""
    segments = []
    for row in start_rows(log, count):
        kept = slice(row, min(row + steps, next(end for end in accumulate(log.lengths) if end > row)))
        segments.append(Episode(log.seed, float(sum(log.points[kept])), actions=log.actions[kept]))
    return segments


def replay_to(
    emulator: EmulatorSpec, seed: int, actions: Sequence[int], rows: Sequence[int], roms: Path | None
) -> tuple[list[Start], list[float]]:
    """Replay a log's actions. Return the state before each step in `rows`, and the reward of every step."""
    env, suite, wanted = make_env(emulator, roms), suite_of(emulator.game), set(rows)
    env.reset(seed=seed)
    starts, points, time = [], [], 0
    for row, action in enumerate(actions[: max(rows)], 1):
        stack, reward, terminated, truncated, _ = env.step(action)
        points.append(float(reward))
        time += 1
        if terminated or truncated:
            (stack, _), time = env.reset(), 0
        if row in wanted:
            starts.append(Start(suite.save_state(env), stack, time, action))
    return starts, points


@dataclass(frozen=True)
class Starts:
    states: list[Start]
    first: Header
    """The emulator, seed and actions that lead to the first state. A run file stores them for replay."""

    @classmethod
    def of(cls, log: ActionLog, count: int, roms: Path | None = None) -> "Starts":
        emulator, rows = log.settings.emulator, start_rows(log, count)
        log.check_rom(roms)
        states, points = replay_to(emulator, log.seed, log.actions, rows, roms)
        if points != log.points[: len(points)]:
            raise log.mismatch("its rewards differ from those that were logged")
        actions = bytes(log.actions[: rows[0]]).hex()
        return cls(states, {"emulator": emulator.model_dump(mode="json"), "seed": log.seed, "actions": actions})

    def save(self, path: Path, settings: Header) -> None:
        states = [[_text(each.state), _text(each.stack.tobytes()), each.time, each.last_action] for each in self.states]
        write_packed(path, FORMAT, {"settings": settings, "first": self.first, "states": states})

    @classmethod
    def load(cls, path: Path) -> "Starts":
        content = read_packed(path, FORMAT)
        check_name_fits(path, content["settings"], [StartsSpec])
        if (then := content["versions"].get("ale-py")) != package_versions().get("ale-py"):
            raise UserError(f"{path} holds states of ale-py {then}. Delete it, and it will be made again.")
        shape = TASKS[content["first"]["emulator"]["game"]].observations.shape
        states = [
            Start(base64.b64decode(state), np.frombuffer(base64.b64decode(stack), np.uint8).reshape(shape), *others)
            for state, stack, *others in content["states"]
        ]
        return cls(states, content["first"])


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()


def first_start(first: Header, roms: Path | None) -> Start:
    """Recreate the state that `Starts.first` describes."""
    actions = list(bytes.fromhex(first["actions"]))
    return replay_to(EmulatorSpec.model_validate(first["emulator"]), first["seed"], actions, [len(actions)], roms)[0][0]
