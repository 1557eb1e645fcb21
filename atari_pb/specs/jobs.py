"""What makes each costly file. A spec's hash is the suffix of the file's name."""

import hashlib
import json
from typing import Any, Literal

from atari_pb.specs.fields import Section
from atari_pb.specs.protocol import PPO, Augmentation, Cloning, Contrast, Model, Play, Pretraining, Rainbow

# Raise a number when a fix changes what a step or an objective produces. Whatever is absent is at revision 1.
REVISIONS: dict[str, int] = {}

Checkpoint = int | Literal["last"]


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


class Spec(Section):
    def suffix(self, *steps: str) -> str:
        """The hash of this spec, and of the revisions of the `steps` that act on it."""
        revisions = {step: REVISIONS[step] for step in steps if step in REVISIONS}
        return digest([self.model_dump(mode="json", exclude_defaults=True), revisions])


class EmulatorSpec(Spec):
    game: str
    preset: str
    max_steps: int
    mode: int | None = None
    own_rom: str | None = None
    """The hash of the user's ROM, where one replaces ale-py's."""


class DownloadSpec(Spec):
    game: str
    run: int
    checkpoints: tuple[int, ...]
    """Tried in order: more than one stands for "the last checkpoint"."""
    rows: int


class TeacherSpec(Spec):
    emulator: EmulatorSpec
    run: int
    checkpoint: Checkpoint
    rows: int
    epsilon: float


class AgentSpec(Spec):
    """A Rainbow agent trained end to end, which logs `rows` transitions from each step in `log_from`."""

    role: Literal["expert", "record"]
    emulator: EmulatorSpec
    run: int
    model: Model
    augmentation: Augmentation
    rainbow: Rainbow
    log_from: tuple[int, ...]
    rows: int


class CutSpec(Spec):
    agent: str
    checkpoint: int
    rows: int


class ReferenceSpec(Spec):
    """A policy that is measured and not trained here."""

    policy: Literal["random", "teacher", "held_actions", "agent"]
    emulator: EmulatorSpec
    play: Play
    agent: str | None = None


class ProbeSpec(Spec):
    encoder: str
    data: str
    rows: int


class SampleSpec(Spec):
    slices: str


class UntrainedSpec(Spec):
    backbone: str
    seed: int


class ForeignSpec(Spec):
    kind: Literal["weights", "function", "timm"]
    name: str
    """The function's or the timm model's name."""
    content: str
    """The hash of the file."""


class EncoderSpec(Spec):
    objective: str
    """`module:Class`, or the class alone for a user's file."""
    code: str | None = None
    """The hash of a user's file, comments aside."""
    options: dict[str, Any]
    model: Model
    augmentation: Augmentation
    training: Pretraining
    seed: int
    data: str


class RunSpec(Spec):
    emulator: EmulatorSpec
    encoder: str
    frozen: bool
    model: Model
    augmentation: Augmentation
    play: Play
    seed: int


class CloningSpec(RunSpec):
    training: Cloning
    data: str


class RainbowSpec(RunSpec):
    training: Rainbow


class PPOSpec(RunSpec):
    training: PPO
    contrast: Contrast | None = None
