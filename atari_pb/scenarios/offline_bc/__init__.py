"""Offline behavioural cloning of one task's demonstrations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from atari_pb.scenarios.base import CachingScenario, Cost, Footprint
from atari_pb.specs.fields import AtLeastOne, ByName, Count, Duration, Few, Maybe, omitted_if_none
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.protocol import Optimisation
from atari_pb.specs.sizes import cache_bytes

if TYPE_CHECKING:
    from torch import nn

    from atari_pb.data.slice_file import Slice
    from atari_pb.scenarios.loop import Trainer
    from atari_pb.scenarios.networks import Head
    from atari_pb.training.workspace import Workspace

HELD_OUT_ROWS, HELD_OUT_STACKS = 2500, 1000
"""Held-out accuracy reads at most `HELD_OUT_ROWS` transitions, and samples `HELD_OUT_STACKS` stacks from them."""
SCREENING_EPISODES, HELD_FINALISTS, FINAL_EPISODES = 4, 2, 32
"""The baseline `blind` screens all constant actions, then compares the best with two open-loop replay policies."""


class Cloning(Optimisation):
    cached_views: Few
    """The number of augmented views per stack that are encoded once and cached. With 0, each epoch draws new views."""
    view_epochs: Annotated[Duration, Field(ge=1)] = 1.0
    """The number of epochs that reuse a view before it is [encoded again](quick.md#what-reusing-views-costs)."""
    shared_views: bool = False
    """Whether the seeds of one frozen encoder and game share their views."""
    transitions: Maybe[Count] = omitted_if_none()
    """The number of transitions to clone, spread evenly over the demonstrations. Empty means all."""
    updates: Maybe[Count] = omitted_if_none()
    """The number of updates, in place of `epochs`. This number does not depend on the amount of data."""

    def cloned(self, rows: int) -> int:
        return min(rows, self.transitions or rows)

    @property
    def kept_views(self) -> int:
        """The number of views of each stack whose features are cached at a time."""
        return self.cached_views or int(self.shared_views or self.view_epochs > 1)

    def updates_on(self, transitions: int) -> float:
        return self.updates or self.epochs * transitions / self.batch_size

    def encoded_views(self, transitions: int) -> float:
        """Return how many times each stack passes through the backbone."""
        epochs = self.updates * self.batch_size / max(transitions, 1) if self.updates else self.epochs
        return self.cached_views or (math.ceil(epochs / self.view_epochs) if self.kept_views else epochs)


class CloningSection(Cloning):
    runs: AtLeastOne[Count]
    """The demonstrator's training runs whose last checkpoints are cloned."""
    rows: Count
    """The number of transitions taken from the start of each cloned checkpoint's data."""
    held_out_run: Maybe[Count] = omitted_if_none()
    """The run on which [`held_out_accuracy`](reports.md#held-out-accuracy) is measured. Empty picks a run, if any."""
    augmentation: ByName[Any]
    """Overrides of the top-level `augmentation` for this scenario."""


class CloningSpec(RunSpec):
    step = "offline_bc"
    training: Cloning
    data: str
    choice: str | None = omitted_if_none()
    """For the control `blind`, the name of the file that records which blind policy was chosen."""


class OfflineBC(CachingScenario[CloningSection, CloningSpec]):
    label, section, spec = "Offline BC", CloningSection, CloningSpec
    needs_demonstrations, minutes = True, 180
    curve_axes, curve_is_score = ("Updates", "Training accuracy"), False
    reuse_keys = ("view_epochs", "shared_views")

    def shares_work(self, spec: CloningSpec) -> bool:
        return spec.training.shared_views

    def cost(self, spec: CloningSpec, rows: int) -> Cost:
        rows = 0 if spec.control == "blind" else spec.training.cloned(rows)
        stacks = rows * spec.training.encoded_views(rows)
        updates = spec.training.updates_on(rows) if rows else 0
        return Cost(stacks * spec.frozen, stacks * (not spec.frozen), updates)

    def footprint(self, spec: CloningSpec, rows: int) -> Footprint:
        views = spec.training.cloned(rows) * spec.training.kept_views
        return replace(super().footprint(spec, rows), cache=cache_bytes(spec.model, views))

    def head(self, spec: CloningSpec, shape: tuple[int, int, int], actions: Any) -> "Head":
        from atari_pb.scenarios.networks import ActionHead

        return ActionHead(shape, spec.model, actions)

    def trainer(
        self, spec: CloningSpec, backbone: "nn.Module", slices: Sequence["Slice"], workspace: "Workspace"
    ) -> "Trainer":
        from atari_pb.scenarios.offline_bc.finetuner import FineTunerTrainer
        from atari_pb.scenarios.offline_bc.trainer import CloningTrainer

        return (FineTunerTrainer if spec.finetuner else CloningTrainer)(spec, backbone, slices, workspace)


OFFLINE_BC = OfflineBC()
