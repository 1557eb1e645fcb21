"""Recording a slice from a scripted teacher."""

from pathlib import Path

import numpy as np

from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.files import sha256_of
from atari_pb.progress import Progress
from atari_pb.seeding import derive_seed, stream
from atari_pb.specs.jobs import TeacherSpec
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.atari.teachers import TEACHERS


def single_transition(frame: np.ndarray, action: int, reward: float, ended: bool, cut_off: bool) -> Transitions:
    return Transitions(frame[None], *(np.array([value]) for value in (action, np.sign(reward), ended, cut_off)))


def record_teacher(spec: TeacherSpec, roms: Path | None = None) -> SliceWriter:
    """A longer recording of the same run and checkpoint starts with the shorter one, as in DQN Replay."""
    env = AtariEnv.from_spec(spec.emulator, roms)
    teacher = TEACHERS[env.game.name]
    name = ("teacher", env.game.name, spec.emulator.mode, spec.run, spec.checkpoint)
    rng = stream(*name, "actions")
    writer = SliceWriter(env.game.name)
    writer.origin = {"kind": "teacher", "rom_sha256": sha256_of(env.rom)}
    progress = Progress("rows", spec.rows)
    stack, _ = env.reset(seed=derive_seed(*name))
    tail_return = 0.0
    while True:  # on to the end of the last episode, to learn its return
        action = int(rng.choice(env.actions)) if rng.random() < spec.epsilon else teacher(env.ale)
        frame = stack[-1]
        stack, reward, ended, cut_off, _ = env.step(action)
        if writer.rows < spec.rows:
            writer.add(single_transition(frame, action, reward, ended, cut_off))
            progress.update(writer.rows)
        else:
            tail_return += float(np.sign(reward))
        if ended or cut_off:
            if writer.rows == spec.rows:
                writer.tail_return = tail_return
                return writer
            stack, _ = env.reset()
