"""What a scenario is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from atari_pb.specs.fields import Section
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.protocol import Augmentation
from atari_pb.specs.site import Compute
from atari_pb.specs.task import Box, Discrete
from atari_pb.specs.validation import narrowed, overridden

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


class Scenario(ABC, Generic[SectionT, SpecT]):
    """Planning imports its module, so torch is imported inside `head` and `trainer`."""

    label: str
    section: type[SectionT]
    """Its settings: the section of the config that has its name."""
    spec: type[SpecT]
    """Its `step` is the scenario's name."""
    actions: tuple[type[Discrete | Box], ...] = (Discrete,)
    """The kinds that it can learn."""
    needs_demonstrations = False
    leaves_encoder = False
    """Whether a run that trains the backbone leaves it as an encoder file."""
    minutes = 240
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

    def memory_mb(self, section: SectionT, compute: Compute) -> int:
        return 8000

    @abstractmethod
    def cost(self, spec: SpecT, rows: int) -> Cost:
        """`rows` counts the demonstrations."""

    @abstractmethod
    def head(self, spec: SpecT, shape: tuple[int, int, int], actions: Any) -> Head:
        """An untrained one, for feature maps of this shape and the environment's action space."""

    @abstractmethod
    def trainer(self, spec: SpecT, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> Trainer: ...


class CachingScenario(Scenario[SectionT, SpecT]):
    """One whose section has `cached_views`, and an `augmentation` of its own."""

    def training(self, section: Any, frozen: bool) -> Section:
        training = narrowed(cast(type[Section], self.spec.model_fields["training"].annotation), section)
        return training if frozen else training.model_copy(update={"cached_views": 0})

    def augmentation(self, section: Any, shared: Augmentation) -> Augmentation:
        return overridden(shared, section.augmentation, f"{self.name}.augmentation")

    def memory_mb(self, section: Any, compute: Compute) -> int:
        return 6000 + round(1000 * compute.cache_memory_gb * (section.cached_views > 0))
