"""Specs, each of which describes how one costly file is made. A spec's hash is the suffix of the file's name."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import ValidationError

from atari_pb.errors import UserError
from atari_pb.specs.fields import Section, omitted_if_none
from atari_pb.specs.protocol import Arguments, Augmentation, Model, Optimisation, Play, Pretraining
from atari_pb.specs.task import Observations
from atari_pb.specs.validation import narrowed

# Raise a step's or an objective's revision when a fix changes its output. Anything not listed is at revision 1.
REVISIONS: dict[str, int] = {"cpc": 2}

Checkpoint = int | Literal["last"]


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


class Spec(Section):
    step: ClassVar[str] = ""
    """The name of the step that makes the file, and its key in `REVISIONS`."""

    def suffix(self, *steps: str) -> str:
        """Hash this spec, with the revision of its own step and the revisions of any other `steps`."""
        revisions = {step: REVISIONS[step] for step in (self.step, *steps) if step in REVISIONS}
        return digest([self.model_dump(mode="json", exclude_defaults=True), revisions])

    def made(self, settings: object) -> bool:
        """Whether a file's stored settings equal this spec. Fields that an older release lacked take their default."""
        if settings == self.model_dump(mode="json"):
            return True
        try:
            return type(self).model_validate(settings).suffix() == self.suffix()
        except (ValidationError, UserError):
            return False


def misnamed(path: Path) -> UserError:
    return UserError(
        f"{path} was made with other settings than its name says. Move it away, and it will be made again."
    )


def check_name_fits(path: Path, settings: object, kinds: Iterable[type[Spec]]) -> None:
    """Refuse a file that was renamed or copied over another. `kinds` are the specs that such a file may have."""
    for kind in kinds:
        with suppress(ValidationError, UserError):
            if path.stem.endswith(kind.model_validate(settings).suffix(path.stem.rpartition("-")[0])):
                return
    raise misnamed(path)


class EmulatorSpec(Spec):
    game: str
    preset: str
    max_steps: int
    mode: int | None = None
    own_rom: str | None = None
    """The hash of the user's ROM, if it replaces ale-py's ROM."""
    environment: str | None = omitted_if_none()
    """The hash of a user's environment."""


class DownloadSpec(Spec):
    step = "slice"
    game: str
    run: int
    checkpoints: tuple[int, ...]
    """The checkpoints to try, in order. Several are given to find the last checkpoint that exists."""
    rows: int
    content: str | None = None
    """The hash of the transitions, set only if they differ from the first download."""


class TeacherSpec(Spec):
    step = "record_teacher"
    emulator: EmulatorSpec
    run: int
    checkpoint: Checkpoint
    rows: int
    epsilon: float


class CutSpec(Spec):
    step = "cut"
    agent: str
    checkpoint: int | None
    """The checkpoint whose logged transitions are used. With None, the trained agent records new episodes."""
    rows: int


class RecordSpec(Spec):
    step = "record_agent"
    scenario: str
    run: dict[str, Any]
    """The spec of the run that trains the agent."""
    rows: int


class ReferenceSpec(Spec):
    """A reference policy, which is evaluated but not trained."""

    step = "measure"
    policy: Literal["random", "teacher", "held_actions", "agent", "blind"]
    emulator: EmulatorSpec
    play: Play
    agent: str | None = None
    starts: str | None = omitted_if_none()
    """The name of the file of start states for evaluation segments."""
    data: str | None = omitted_if_none()
    """The hash of the demonstrations whose actions the `blind` control repeats."""


class ProbeSpec(Spec):
    step = "probe"
    encoder: str
    data: str
    rows: int


class SampleSpec(Spec):
    step = "sample_frames"
    slices: str


class UntrainedSpec(Spec):
    step = "initialise"
    backbone: str
    seed: int
    observations: Observations | None = None
    """The backbone's observation format, or None for the default suite's format."""


class ForeignSpec(Spec):
    step = "import_encoder"
    kind: Literal["weights", "function", "timm"]
    name: str
    """The function's or the timm model's name."""
    content: str
    """The hash of the file."""
    observations: Observations | None = None
    loaded: str | None = None
    """The hash of the files that the function read. Only release 0.2 set this; it is kept to read those files."""
    behaviour: str | None = None
    """An identifier of the network's behaviour. If set, it replaces the hash of the code."""
    arguments: Arguments = {}  # noqa: RUF012
    seed: int | None = None
    """The seed of the initial weights, for a backbone that will be trained."""
    code: str | None = None
    """For a file of weights whose network is built by a user's function: the hash of that function's code."""


class EncoderSpec(Spec):
    step = "pretrain"
    objective: str
    """The objective, as `module:Class`. For a user's file, only the class name."""
    code: str | None = None
    """The hash of a user's file and the local modules that it imports, ignoring comments."""
    loaded: str | None = None
    """An identifier of the objective's behaviour, or None while the behaviour is the same as when first recorded."""
    options: dict[str, Any]
    model: Model
    augmentation: Augmentation
    training: Pretraining
    seed: int
    data: str
    start: str | None = None
    """The imported encoder that pre-training starts from, for a user-supplied backbone."""
    updates: int | None = None
    """The number of updates, in place of `training.epochs`."""
    frozen: bool | None = omitted_if_none()
    """Whether the backbone is frozen. Set only when a fine-tuner is built as an objective."""


class FineTunerSpec(Section):
    """A user's fine-tuning method. The fields have the same meaning as in `EncoderSpec`."""

    objective: str
    code: str
    options: dict[str, Any]
    loaded: str | None = omitted_if_none()

    def as_objective(self, of: Any, augmentation: Augmentation) -> EncoderSpec:
        """Return the spec used to build and test the fine-tuner. `of` is a `Method` or a `RunSpec`."""
        training = Pretraining(**dict(narrowed(Optimisation, of.training)), stop_epoch=None)
        shared = {"model": of.model, "frozen": of.frozen, "augmentation": augmentation, "training": training}
        return EncoderSpec(**dict(self), **shared, seed=0, data="")


class TrialSpec(Spec):
    step = "try_backbone"
    encoder: EncoderSpec
    games: tuple[str, ...]


class RunSpec(Spec):
    """The spec of a run. Each scenario has a subclass, which narrows `training` to its own settings."""

    emulator: EmulatorSpec
    encoder: str
    frozen: bool
    model: Model
    augmentation: Augmentation
    play: Play
    seed: int
    training: Section
    starts: str | None = omitted_if_none()
    """The name of the file of start states for evaluation segments."""
    control: Literal["motion", "centred", "blind"] | None = omitted_if_none()
    finetuner: FineTunerSpec | None = omitted_if_none()

    @property
    def trains_backbone(self) -> bool:
        """Whether the policy's loss trains the backbone, or else the online ATC of a spec with a `contrast`."""
        return not self.frozen or getattr(self, "contrast", None) is not None

    def finetuner_spec(self) -> EncoderSpec:
        assert self.finetuner
        return self.finetuner.as_objective(self, self.augmentation)


SLICE_SPECS = (DownloadSpec, TeacherSpec, CutSpec, RecordSpec)
ENCODER_SPECS = (EncoderSpec, UntrainedSpec, ForeignSpec)
