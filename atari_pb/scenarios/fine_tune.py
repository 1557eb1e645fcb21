"""Fine-tuning and evaluation: from run specs and a backbone to trained policies and their episodes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.controls import Centring, with_control
from atari_pb.scenarios.evaluator import Episode, Evaluator, JointPlay, mean_score
from atari_pb.scenarios.heads import JointPolicy
from atari_pb.scenarios.loop import Curve, Trainer, train_together
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.offline_bc import HELD_OUT_STACKS, CloningSpec
from atari_pb.scenarios.offline_bc.demonstrations import SpreadSampler
from atari_pb.seeding import stream
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites import TASKS
from atari_pb.suites.base import Start
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import FrozenEncoder, is_separable
from atari_pb.training.probes import feature_diagnostics
from atari_pb.training.workspace import Workspace


@dataclass
class FineTuned:
    policy: NetworkPolicy
    curve: Curve
    episodes: list[Episode]
    diagnostics: dict[str, float]

    @property
    def score(self) -> float:
        return mean_score(self.episodes)


Outcome = tuple[int, FineTuned | Exception]
"""A run's index in the given list, and its result or the error that ended it."""
_CPU_WIDTH, _DEVICE_WIDTH = 128, 512
_CPU_SEGMENTS = 16  # a small batch, so that later segments reuse the emulators of earlier ones


class _Trained(NamedTuple):
    number: int
    trainer: Trainer
    policy: NetworkPolicy
    evaluator: Evaluator
    diagnostics: dict[str, float]

    def outcome(self, played: list[Episode] | Exception) -> Outcome:
        if isinstance(played, Exception):
            return self.number, played
        return self.number, FineTuned(self.policy, self.trainer.curve, played, self.diagnostics)


@torch.no_grad()
def _accuracies(policies: Sequence[NetworkPolicy], held_out: Slice, hardware: Hardware) -> list[float | None]:
    """Return each policy's accuracy on held-out actions. The shared backbone encodes each stack once."""
    sampler, agreed = SpreadSampler([held_out], HELD_OUT_STACKS), np.zeros(len(policies))
    seed_torch("held out")  # for a user's encoder that samples
    encoder = FrozenEncoder(policies[0].backbone, hardware)
    for stacks, actions in sampler.batches():
        features = encoder.of_stacks(stacks)
        with hardware.autocast():
            agreed += [(each.head.act(features, stream("held out")) == actions).sum() for each in policies]
    return (agreed / len(sampler)).tolist() if len(sampler) else [None] * len(policies)


def _play_alone(run: _Trained) -> Outcome:
    try:
        episodes = run.evaluator.play(run.policy)
    except UserError as error:
        return run.outcome(run.policy.encoder.fault("play") or error)
    return run.outcome(run.policy.encoder.fault("play") or episodes)


def _play(runs: Sequence[_Trained], hardware: Hardware) -> Iterator[Outcome]:
    first = runs[0]
    seed_torch("play", first.trainer.seed)  # for a user's stochastic encoder, whose runs are never grouped
    if first.policy.head.together is None:
        yield from map(_play_alone, runs)
        return
    encoder, each = first.policy.encoder, len(first.evaluator.seeds)
    policy = JointPolicy(
        encoder, first.policy.head.together([run.policy.head for run in runs], hardware), each, hardware
    )
    # On a GPU, two batches alternate. The CPU uses one batch, since network and emulators share the cores.
    cpu_width = _CPU_SEGMENTS if first.evaluator.segments else _CPU_WIDTH
    turns, widest = (1, cpu_width) if hardware.device.type == "cpu" else (2, _DEVICE_WIDTH)
    at_once = each * len(runs) if first.evaluator.is_light else each
    play = JointPlay([run.evaluator for run in runs], [min(widest, math.ceil(at_once / turns))] * turns)
    for place, played in play.outcomes(policy, lambda: encoder.fault("play") or UserError("The features overflow.")):
        yield runs[place].outcome(played)


def _controlled(spec: RunSpec, backbone: nn.Module, slices: Sequence[Slice], hardware: Hardware) -> nn.Module:
    """Wrap the backbone for the run's control baseline, and fit any centring. Centred runs must all be in one game."""
    network = with_control(spec, backbone)
    if isinstance(spec, CloningSpec) and spec.control == "centred":
        (centring,) = (layer for layer in network.children() if isinstance(layer, Centring))
        encoder, batches = FrozenEncoder(backbone, hardware), SpreadSampler(slices, spec.training.transitions).batches
        centring.fit(encoder.of_stacks(stacks) for stacks, _ in batches())
    return network


def fine_tune_together(
    specs: Sequence[RunSpec],
    backbone: nn.Module,
    slices: Sequence[Sequence[Slice]],
    workspaces: Sequence[Workspace],
    encoder: Header | None = None,
    held_out: Mapping[str, Slice] | None = None,
    starts: Mapping[str, Sequence[Start]] | None = None,
) -> Iterator[Outcome]:
    """Train and evaluate one run, or several on a frozen backbone that differ only in task and seed.

    Each outcome is yielded when ready. `held_out` (demonstrations) and `starts` (segment states) are keyed by game.
    """
    hardware, observations = workspaces[0].hardware, TASKS[specs[0].emulator.game].observations
    resumes = []
    for spec, pieces, workspace in zip(specs, slices, workspaces, strict=True):
        workspace.hardware = hardware  # the runs share a backbone, and so its memory format
        resumes.append(workspace.resume(spec, [*filter(None, [encoder]), *(piece.header for piece in pieces)]))

    def run_group(numbers: Sequence[int]) -> Iterator[Outcome]:
        trainers, trained = dict[int, Trainer](), list[_Trained]()
        for n in numbers:
            try:
                trainers[n] = SCENARIOS[specs[n].step].trainer(specs[n], backbone, slices[n], workspaces[n])
            except UserError as error:
                yield n, error
        if trainers:
            boards = [workspaces[n].tensorboard for n in trainers]
            train_together(list(trainers.values()), [resumes[n] for n in trainers], boards)
        by_game: dict[str, dict[int, NetworkPolicy]] = {}
        for n, trainer in trainers.items():
            if trainer.error:
                yield n, trainer.error
            else:
                policy = NetworkPolicy(*trainer.networks(), observations, hardware, trainer.seed)
                by_game.setdefault(specs[n].emulator.game, {})[n] = policy
        for game, policies in by_game.items():
            unseen, states = (held_out or {}).get(game), (starts or {}).get(game, ())
            accuracies = _accuracies(list(policies.values()), unseen, hardware) if unseen else [None] * len(policies)
            first = next(iter(policies))
            offline = SCENARIOS[specs[first].step].needs_demonstrations
            features = feature_diagnostics(policies[first].backbone, slices[first], hardware) if offline else {}
            for (n, policy), accuracy in zip(policies.items(), accuracies, strict=True):
                spec, roms, cores = specs[n], workspaces[n].roms, workspaces[n].cores
                evaluator = Evaluator(spec.emulator, spec.play, (spec.step, spec.seed), roms, cores, states)
                diagnostics = features | ({} if accuracy is None else {"held_out_accuracy": accuracy})
                trained.append(_Trained(n, trainers[n], policy, evaluator, diagnostics))
        if trained:
            yield from _play(trained, hardware)

    with torch.random.fork_rng(devices=[]):
        together = len(specs) == 1 or is_separable(backbone, observations)
        backbone = _controlled(specs[0], backbone, slices[0], hardware)
        for numbers in [range(len(specs))] if together else [[n] for n in range(len(specs))]:
            yield from run_group(numbers)
