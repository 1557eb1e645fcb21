"""A run: from a spec and a backbone to a policy and its episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.files import Header
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.evaluator import Episode, Evaluator, mean_score
from atari_pb.scenarios.loop import Curve, train_together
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


def fine_tune_together(
    specs: Sequence[RunSpec],
    backbone: nn.Module,
    slices: Sequence[Slice],
    workspaces: Sequence[Workspace],
    encoder: Header | None = None,
) -> Iterator[FineTuned]:
    """Runs that share work. Each is given as soon as it has played."""
    for workspace in workspaces[1:]:
        workspace.hardware = workspaces[0].hardware  # their one backbone has one memory format
    inputs = [*filter(None, [encoder]), *(piece.header for piece in slices)]
    resumes = [workspace.resume(spec, inputs) for spec, workspace in zip(specs, workspaces, strict=True)]
    with torch.random.fork_rng(devices=[]):
        trainers = SCENARIOS[specs[0].step].trainers(specs, backbone, slices, workspaces)
        train_together(trainers, resumes, [workspace.tensorboard for workspace in workspaces])
        for spec, trainer, workspace in zip(specs, trainers, workspaces, strict=True):
            observations = TASKS[spec.emulator.game].observations
            policy = NetworkPolicy(*trainer.networks(), observations, workspace.hardware, trainer.seed)
            evaluator = Evaluator(spec.emulator, spec.play, (spec.step, spec.seed), workspace.roms, workspace.cores)
            seed_torch("play", trainer.seed)  # a user's encoder may sample, and must not follow a companion's draws
            episodes = evaluator.play(policy)
            policy.require_finite_features()
            yield FineTuned(policy, trainer.curve, episodes)
