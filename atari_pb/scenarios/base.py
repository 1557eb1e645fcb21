"""The base class of scenarios, and their estimates of compute and storage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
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
    """The amount of work in the training of one run, which is one method on one task with one seed."""

    forward: float
    """The number of frame stacks that pass through the backbone without gradients."""
    backward: float
    """The number of frame stacks that pass through the backbone with gradients."""
    updates: float
    env_steps: float = 0.0


@dataclass(frozen=True)
class Footprint:
    """The bytes that a job needs for its resume state, its feature cache and its saved policy."""

    state: int = 0
    """The job's resume state, at its largest."""
    cache: int = 0
    policy: int = 0


def policy_parameters(model: Model, game: str, trains_backbone: bool, outputs_per_action: int = 1) -> int:
    """Count the weights that a run trains and saves, allowing one extra output for a state value."""
    actions = TASKS[game].actions
    outputs = (1 + (actions.count if isinstance(actions, Discrete) else actions.size)) * outputs_per_action
    return head_parameters(model, outputs) + trains_backbone * backbone_of(model).parameters


class Scenario(ABC, Generic[SectionT, SpecT]):
    """A way to train a policy on an encoder. Import torch only inside methods, since planning imports the module."""

    label: str
    section: type[SectionT]
    """The scenario's settings: the config section that is named after the scenario."""
    spec: type[SpecT]
    """The class of the scenario's run specs, whose `step` is the scenario's name."""
    trainer_class: str
    """The `module:Class` of a trainer that takes no demonstrations. For any other, override `trainer`."""
    actions: tuple[type[Discrete | Box], ...] = (Discrete,)
    """The kinds of action space that the scenario supports."""
    needs_demonstrations = False
    steps_together = False
    """Whether the trainer is a `JointTrainer`, so that one job can train a group of runs on a frozen encoder."""
    leaves_encoder = False
    """Whether a run that trains the backbone saves it as an encoder file."""
    memory_mb, minutes = 8000, 240
    """The minimum resources that a run requests from a cluster. A larger `footprint` or `cost` raises them."""
    curve_axes = ("Steps", "Normalised training score")
    curve_is_score = True

    @property
    def name(self) -> str:
        return self.spec.step

    def settings_in(self, settings: Section) -> SectionT:
        return getattr(settings, self.name)

    def training(self, section: SectionT, frozen: bool) -> Section:
        """Return the part of the scenario's settings that goes into a run's spec."""
        return section

    def augmentation(self, section: SectionT, shared: Augmentation) -> Augmentation:
        return shared

    def recording(self, section: SectionT, rows: int) -> SectionT:
        """Return the settings for an agent that is trained to record `rows` transitions."""
        return section

    def footprint(self, spec: SpecT, rows: int) -> Footprint:
        """Estimate a run's storage, by default for one policy under Adam. `rows` counts demonstrated transitions."""
        weights = policy_parameters(spec.model, spec.emulator.game, spec.trains_backbone)
        return Footprint(state=TRAINED_BYTES * weights, policy=WEIGHT_BYTES * weights)

    def shares_work(self, spec: SpecT) -> bool:
        """Whether runs of one job that differ only in their seed share their encoder passes and feature cache."""
        return False

    @abstractmethod
    def cost(self, spec: SpecT, rows: int) -> Cost:
        """Estimate a run's work. `rows` counts demonstrated transitions."""

    @abstractmethod
    def head(self, spec: SpecT, shape: tuple[int, int, int], actions: Any) -> Head:
        """Build an untrained head for feature maps of this shape and the environment's action space."""

    def trainer(self, spec: SpecT, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> Trainer:
        """Build the trainer. `backbone` is on the CPU, and `slices` are the files of demonstrated transitions."""
        return resolve_name(self.trainer_class)(spec, backbone, workspace)


class CachingScenario(Scenario[SectionT, SpecT]):
    """A scenario that can cache frozen features. Its settings have `cached_views` and their own `augmentation`."""

    memory_mb, steps_together = 6000, True
    reuse_keys: tuple[str, ...]
    """The scenario's other settings for reusing features. Setting the first key overrides `cached_views`."""

    def training(self, section: Any, frozen: bool) -> Section:
        training = narrowed(cast(type[Section], self.spec.model_fields["training"].annotation), section)
        defaults = {key: type(training).model_fields[key].default for key in self.reuse_keys}
        if not frozen:
            return training.model_copy(update={"cached_views": 0, **defaults})
        replaced = getattr(training, self.reuse_keys[0]) != defaults[self.reuse_keys[0]]
        return training.model_copy(update={"cached_views": 0}) if replaced else training

    def augmentation(self, section: Any, shared: Augmentation) -> Augmentation:
        return overridden(shared, section.augmentation, f"{self.name}.augmentation")
