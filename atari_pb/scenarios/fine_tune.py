"""A run: from a spec and a backbone to a policy and its episodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.evaluator import Episode, Evaluator, mean_score
from atari_pb.scenarios.loop import Curve, train_together
from atari_pb.scenarios.networks import NetworkPolicy, features_not_finite
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.workspace import Workspace


@dataclass
class FineTuned:
    policy: NetworkPolicy
    curve: Curve
    episodes: list[Episode]

    @property
    def score(self) -> float:
        return mean_score(self.episodes)


@contextmanager
def _blaming_features(backbone: nn.Module, spec: RunSpec, hardware: Hardware) -> Iterator[None]:
    """No rate can be blamed for what a frozen backbone gives. The device is asked only once a run has failed."""
    if spec.trains_backbone or not (isinstance(backbone, OwnNetwork | TimmNetwork) or hardware.precision == "fp16"):
        yield
        return
    finite = torch.ones((), dtype=torch.bool, device=hardware.device)

    def watch(module: nn.Module, images: object, features: Tensor) -> None:
        finite.logical_and_(features.sum(dtype=torch.float32).isfinite())

    with backbone.register_forward_hook(watch):
        try:
            yield
        except UserError:
            if finite:
                raise
            raise features_not_finite("training", hardware) from None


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
        with _blaming_features(backbone, specs[0], workspaces[0].hardware):
            train_together(trainers, resumes, [workspace.tensorboard for workspace in workspaces])
        for spec, trainer, workspace in zip(specs, trainers, workspaces, strict=True):
            observations = TASKS[spec.emulator.game].observations
            policy = NetworkPolicy(*trainer.networks(), observations, workspace.hardware, trainer.seed)
            evaluator = Evaluator(spec.emulator, spec.play, (spec.step, spec.seed), workspace.roms, workspace.cores)
            seed_torch("play", trainer.seed)  # a user's encoder may sample, and must not follow a companion's draws
            episodes = evaluator.play(policy)
            policy.require_finite_features()
            yield FineTuned(policy, trainer.curve, episodes)
