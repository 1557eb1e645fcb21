"""A run: from a spec and a backbone to a policy and its episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.files import Header
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.evaluator import Episode, Evaluator, mean_score
from atari_pb.scenarios.loop import Curve, train
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites import TASKS
from atari_pb.training.workspace import Workspace


@dataclass
class FineTuned:
    policy: NetworkPolicy
    curve: Curve
    episodes: list[Episode]

    @property
    def score(self) -> float:
        return mean_score(self.episodes)


def fine_tune(
    spec: RunSpec,
    backbone: nn.Module,
    slices: Sequence[Slice] = (),
    workspace: Workspace | None = None,
    encoder: Header | None = None,
) -> FineTuned:
    """`encoder` is the header of the backbone's file, by which resume state is told from another's."""
    workspace = workspace or Workspace()
    resume = workspace.resume(spec, [*filter(None, [encoder]), *(piece.header for piece in slices)])
    with torch.random.fork_rng(devices=[]):
        trainer = SCENARIOS[spec.step].trainer(spec, backbone, slices, workspace)
        curve = train(trainer, resume, workspace.board)
        observations = TASKS[spec.emulator.game].observations
        policy = NetworkPolicy(*trainer.networks(), observations, workspace.hardware, trainer.seed)
        evaluator = Evaluator(spec.emulator, spec.play, (spec.step, spec.seed), workspace.roms, workspace.cores)
        return FineTuned(policy, curve, evaluator.play(policy))
