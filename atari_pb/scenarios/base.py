"""What a scenario is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from atari_pb.specs.fields import Section
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.protocol import Augmentation, Model
from atari_pb.specs.sizes import TRAINED_BYTES, WEIGHT_BYTES, backbone_of, head_parameters
from atari_pb.specs.task import Box, Discrete
from atari_pb.specs.validation import narrowed, overridden
from atari_pb.suites import TASKS

if TYPE_CHECKING:
    from torch import nn

    from atari_pb.data.slice_file import Slice
    from atari_pb.scenarios.loop import Trainer
    from atari_pb.scenarios.networks import Head
    from atari_pb.training.workspace import Workspace

SectionT = TypeVar("SectionT", bound=Section)
SpecT = TypeVar("SpecT", bound=RunSpec)


@dataclass(frozen=True)
class Cost:
    """The work of training, counted."""

    forward: float
    """Stacks through the backbone without gradients."""
    backward: float
    """Stacks through the backbone with gradients."""
    updates: float
    env_steps: float = 0.0


@dataclass(frozen=True)
class Footprint:
    """The bytes that a job holds or leaves."""

    state: int = 0
    """The job's resume state, at its largest."""
    cache: int = 0
    policy: int = 0


def policy_parameters(model: Model, game: str, trains_backbone: bool, outputs_per_action: int = 1) -> int:
    """How many weights a run trains and keeps. A head may have one output more than the actions, for a value."""
    actions = TASKS[game].actions
    outputs = (1 + (actions.count if isinstance(actions, Discrete) else actions.size)) * outputs_per_action
    return head_parameters(model, outputs) + trains_backbone * backbone_of(model).parameters


class Scenario(ABC, Generic[SectionT, SpecT]):
    """Planning imports its module, so torch is imported inside `head` and `trainer`."""

    label: str
    section: type[SectionT]
    """The scenario's settings: the section of the config that has its name."""
    spec: type[SpecT]
    """The class of the scenario's run specs, whose `step` is the scenario's name."""
    actions: tuple[type[Discrete | Box], ...] = (Discrete,)
    """The kinds that it can learn."""
    needs_demonstrations = False
    steps_together = False
    """Whether its trainer is a `JointTrainer`, so that one job may hold many runs on a frozen encoder."""
    leaves_encoder = False
    """Whether a run that trains the backbone leaves it as an encoder file."""
    memory_mb, minutes = 8000, 240
    """The least that a run asks of a cluster. It asks for more where its `footprint` or its `cost` needs more."""
    curve_axes = ("Steps", "Normalised training score")
    curve_is_score = True

    @property
    def name(self) -> str:
        return self.spec.step

    def settings_in(self, settings: Section) -> SectionT:
        return getattr(settings, self.name)

    def training(self, section: SectionT, frozen: bool) -> Section:
        """The part of its settings that goes into a run's spec."""
        return section

    def augmentation(self, section: SectionT, shared: Augmentation) -> Augmentation:
        return shared

    def recording(self, section: SectionT, rows: int) -> SectionT:
        """The scenario's settings for an agent that is trained to record this many rows."""
        return section

    def footprint(self, spec: SpecT, rows: int) -> Footprint:
        """A run's footprint, by default that of one policy under Adam. `rows` counts the demonstrations."""
        weights = policy_parameters(spec.model, spec.emulator.game, spec.trains_backbone)
        return Footprint(state=TRAINED_BYTES * weights, policy=WEIGHT_BYTES * weights)

    def shares_work(self, spec: SpecT) -> bool:
        """Whether runs of one job that differ only in their seed share their passes and their cache."""
        return False

    @abstractmethod
    def cost(self, spec: SpecT, rows: int) -> Cost:
        """`rows` counts the demonstrations."""

    @abstractmethod
    def head(self, spec: SpecT, shape: tuple[int, int, int], actions: Any) -> Head:
        """An untrained one, for feature maps of this shape and the environment's action space."""

    @abstractmethod
    def trainer(self, spec: SpecT, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> Trainer:
        """`backbone` is on the CPU, `slices` are the demonstrations, and `workspace.hardware` has the device."""


class CachingScenario(Scenario[SectionT, SpecT]):
    """One whose section has `cached_views`, and an `augmentation` of its own."""

    memory_mb, steps_together = 6000, True
    reuse_keys: tuple[str, ...]
    """The scenario's other settings for using features again. The first, where it is set, replaces `cached_views`."""

    def training(self, section: Any, frozen: bool) -> Section:
        training = narrowed(cast(type[Section], self.spec.model_fields["training"].annotation), section)
        defaults = {key: type(training).model_fields[key].default for key in self.reuse_keys}
        if not frozen:
            return training.model_copy(update={"cached_views": 0, **defaults})
        replaced = getattr(training, self.reuse_keys[0]) != defaults[self.reuse_keys[0]]
        return training.model_copy(update={"cached_views": 0}) if replaced else training

    def augmentation(self, section: Any, shared: Augmentation) -> Augmentation:
        return overridden(shared, section.augmentation, f"{self.name}.augmentation")
