"""Runs: from their specs and a backbone to policies and their episodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.evaluator import Episode, Evaluator, JointPlay, mean_score
from atari_pb.scenarios.heads import JointPolicy
from atari_pb.scenarios.loop import Curve, Trainer, train_together
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import is_separable
from atari_pb.training.workspace import Workspace


@dataclass
class FineTuned:
    policy: NetworkPolicy
    curve: Curve
    episodes: list[Episode]

    @property
    def score(self) -> float:
        return mean_score(self.episodes)


Outcome = tuple[int, FineTuned | Exception]
"""A run's place among those given, and its result or what ended it."""
_CPU_WIDTH, _DEVICE_WIDTH = 128, 512


class _Trained(NamedTuple):
    number: int
    trainer: Trainer
    policy: NetworkPolicy
    evaluator: Evaluator

    def outcome(self, played: list[Episode] | Exception) -> Outcome:
        return self.number, played if isinstance(played, Exception) else FineTuned(
            self.policy, self.trainer.curve, played
        )


def _play_alone(run: _Trained) -> Outcome:
    try:
        episodes = run.evaluator.play(run.policy)
    except UserError as error:
        return run.outcome(run.policy.encoder.fault("play") or error)
    return run.outcome(run.policy.encoder.fault("play") or episodes)


def _play(runs: Sequence[_Trained], hardware: Hardware) -> Iterator[Outcome]:
    first = runs[0]
    seed_torch("play", first.trainer.seed)  # for a user's encoder that samples, whose runs go alone
    if first.policy.head.together is None:
        yield from map(_play_alone, runs)
        return
    encoder, each = first.policy.encoder, len(first.evaluator.seeds)
    policy = JointPolicy(
        encoder, first.policy.head.together([run.policy.head for run in runs], hardware), each, hardware
    )
    # On a device, two batches take turns. On the CPU, the network and the emulators share the same cores.
    turns, widest = (1, _CPU_WIDTH) if hardware.device.type == "cpu" else (2, _DEVICE_WIDTH)
    at_once = each * len(runs) if first.evaluator.is_light else each
    play = JointPlay([run.evaluator for run in runs], [min(widest, math.ceil(at_once / turns))] * turns)
    for place, played in play.outcomes(policy, lambda: encoder.fault("play") or UserError("The features overflow.")):
        yield runs[place].outcome(played)


def fine_tune_together(
    specs: Sequence[RunSpec],
    backbone: nn.Module,
    slices: Sequence[Sequence[Slice]],
    workspaces: Sequence[Workspace],
    encoder: Header | None = None,
) -> Iterator[Outcome]:
    """One run, or several on a frozen backbone that differ only in task and seed. Each is given once it has played."""
    hardware, observations = workspaces[0].hardware, TASKS[specs[0].emulator.game].observations
    resumes = []
    for spec, pieces, workspace in zip(specs, slices, workspaces, strict=True):
        workspace.hardware = hardware  # their one backbone has one memory format
        resumes.append(workspace.resume(spec, [*filter(None, [encoder]), *(piece.header for piece in pieces)]))

    def company(numbers: Sequence[int]) -> Iterator[Outcome]:
        trainers, trained = dict[int, Trainer](), list[_Trained]()
        for n in numbers:
            try:
                trainers[n] = SCENARIOS[specs[n].step].trainer(specs[n], backbone, slices[n], workspaces[n])
            except UserError as error:
                yield n, error
        if trainers:
            boards = [workspaces[n].tensorboard for n in trainers]
            train_together(list(trainers.values()), [resumes[n] for n in trainers], boards)
        for n, trainer in trainers.items():
            if trainer.error:
                yield n, trainer.error
                continue
            spec, workspace = specs[n], workspaces[n]
            policy = NetworkPolicy(*trainer.networks(), observations, hardware, trainer.seed)
            evaluator = Evaluator(spec.emulator, spec.play, (spec.step, spec.seed), workspace.roms, workspace.cores)
            trained.append(_Trained(n, trainer, policy, evaluator))
        if trained:
            yield from _play(trained, hardware)

    with torch.random.fork_rng(devices=[]):
        together = len(specs) == 1 or is_separable(backbone, observations)
        for numbers in [range(len(specs))] if together else [[n] for n in range(len(specs))]:
            yield from company(numbers)
