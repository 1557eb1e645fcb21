"""Offline behavioural cloning of one task's demonstrations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from atari_pb.scenarios.base import CachingScenario, Cost, Footprint
from atari_pb.specs.fields import AtLeastOne, Count, Few, Table
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.protocol import Optimisation
from atari_pb.specs.sizes import cache_bytes

if TYPE_CHECKING:
    from torch import nn

    from atari_pb.data.slice_file import Slice
    from atari_pb.scenarios.loop import Trainer
    from atari_pb.scenarios.networks import Head
    from atari_pb.training.workspace import Workspace


class Cloning(Optimisation):
    cached_views: Few


class CloningSection(Cloning):
    runs: AtLeastOne[Count]
    rows: Count
    augmentation: Table[Any]


class CloningSpec(RunSpec):
    step = "offline_bc"
    training: Cloning
    data: str


class OfflineBC(CachingScenario[CloningSection, CloningSpec]):
    label, section, spec = "Offline BC", CloningSection, CloningSpec
    needs_demonstrations, minutes = True, 180
    curve_axes, curve_is_score = ("Updates", "Training accuracy"), False

    def cost(self, spec: CloningSpec, rows: int) -> Cost:
        stacks = rows * (spec.training.cached_views or spec.training.epochs)
        updates = rows * spec.training.epochs / spec.training.batch_size
        return Cost(stacks * spec.frozen, stacks * (not spec.frozen), updates)

    def footprint(self, spec: CloningSpec, rows: int) -> Footprint:
        return replace(super().footprint(spec, rows), cache=cache_bytes(spec.model, rows * spec.training.cached_views))

    def head(self, spec: CloningSpec, shape: tuple[int, int, int], actions: Any) -> "Head":
        from atari_pb.scenarios.networks import ActionHead

        return ActionHead(shape, spec.model, actions)

    def trainer(
        self, spec: CloningSpec, backbone: "nn.Module", slices: Sequence["Slice"], workspace: "Workspace"
    ) -> "Trainer":
        from atari_pb.scenarios.offline_bc.trainer import CloningTrainer

        return CloningTrainer(spec, backbone, slices, workspace)


OFFLINE_BC = OfflineBC()
