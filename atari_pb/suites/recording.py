"""Recording a policy's transitions as a slice file. The policy is a scripted teacher or another demonstrator."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.progress import Progress
from atari_pb.seeding import derive_seed, stream
from atari_pb.specs.jobs import TeacherSpec
from atari_pb.specs.task import TaskSpec
from atari_pb.suites import TASKS, suite_of
from atari_pb.suites.base import Env

Last = tuple[Any, float] | None
"""The previous step's action and reward, or None at the first step of an episode."""


def random_action(space: Any, rng: np.random.Generator) -> Any:
    if isinstance(space, Discrete):
        return int(space.start + rng.integers(space.n))
    return rng.uniform(space.low, space.high).astype(np.float32)


def single_transition(
    task: TaskSpec, stack: np.ndarray, action: Any, reward: float, terminated: bool, truncated: bool
) -> Transitions:
    fields = (task.observations.newest_frames(stack), action, task.learnt_rewards(reward), terminated, truncated)
    return Transitions(*(np.array([value]) for value in fields))


def record_teacher(spec: TeacherSpec, roms: Path | None = None) -> SliceWriter:
    suite = suite_of(spec.emulator.game)
    return record(spec, "teacher", lambda env, stack, last: suite.teach(env), roms)


def record(
    spec: TeacherSpec, kind: str, act: Callable[[Env, np.ndarray, Last], Any], roms: Path | None = None
) -> SliceWriter:
    """Record transitions from the policy `act`. It is called at every step, even when exploration overrides its action.

    If two specs differ only in `rows`, the shorter recording is a prefix of the longer recording, as in DQN Replay.
    """
    task, suite = TASKS[spec.emulator.game], suite_of(spec.emulator.game)
    env = suite.make_env(spec.emulator, roms)
    name = (kind, task.name, spec.emulator.mode, spec.run, spec.checkpoint)
    rng = stream(*name, "actions")
    writer = SliceWriter(task.name)
    writer.origin = {"kind": kind, **suite.provenance(task.name, roms)}
    progress = Progress("rows", spec.rows)
    stack, _ = env.reset(seed=derive_seed(*name))
    tail_return = 0.0
    last: Last = None
    while True:  # continue past `spec.rows` to the end of the episode, to compute its return
        seen, action = stack, act(env, stack, last)
        if rng.random() < spec.epsilon:
            action = random_action(env.action_space, rng)
        stack, reward, terminated, truncated, _ = env.step(action)
        if writer.rows < spec.rows:
            writer.add(single_transition(task, seen, action, float(reward), terminated, truncated))
            progress.update(writer.rows)
        else:
            tail_return += float(task.learnt_rewards(reward))
        last = None if terminated or truncated else (action, float(reward))
        if last is None:
            if writer.rows == spec.rows:
                writer.tail_return = tail_return
                env.close()
                return writer
            stack, _ = env.reset()
