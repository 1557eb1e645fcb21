"""The encoder updates of the ATC paper's Algorithm 1: ATC on a replay buffer of PPO's observations."""

import math
from itertools import accumulate

import torch
from torch import Tensor, nn

from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives import Parts
from atari_pb.objectives.atc_residual import ResidualATC
from atari_pb.scenarios.ppo import PPOSpec, update_counts
from atari_pb.scenarios.ppo.observation_replay import ObservationReplay
from atari_pb.seeding import stream
from atari_pb.training.devices import Hardware
from atari_pb.training.resume import copy_into, flatten
from atari_pb.training.updater import Updater

_OBJECTIVE_SETTINGS = {"future", "sequence", "code", "hidden", "shift_chance", "keep_rate"}


class OnlineATC(Updater):
    """ATC beside PPO, with its own optimiser and cosine schedule. Only its updates put the backbone in train mode."""

    def __init__(self, spec: PPOSpec, backbone: nn.Module, seed: int, hardware: Hardware) -> None:
        assert spec.contrast is not None
        self.settings, self._seed, ppo = spec.contrast, seed, spec.training
        seed_torch("online atc", seed)
        options = self.settings.model_dump(include=_OBJECTIVE_SETTINGS)
        parts = Parts(backbone.train(), [spec.emulator.game], spec.model)
        adam = ppo.model_copy(update={"clip": self.settings.clip})
        super().__init__(ResidualATC(parts, **options), adam, spec.augmentation, hardware)
        backbone.eval()
        capacity = min(self.settings.replay_size, ppo.steps + ppo.iteration_steps)
        self.observations = ObservationReplay(capacity, ppo.environments, parts.observations, self.settings.prioritised)
        self._before = [0, *accumulate(update_counts(self.settings, ppo))]

    def updates_due(self, iteration: int) -> range:
        return range(self._before[iteration], self._before[iteration + 1])

    def update(self, number: int) -> None:
        size, progress, key = self.settings.batch_size, number / self._before[-1], ("online atc", self._seed, number)
        windows = self.observations.sample(size, max(self.objective.window.stacks), stream(*key))
        parts = self.micro_batches(range(size), self.settings.sequence)
        pieces = [(rows, windows[rows.start : rows.stop]) for rows in parts]
        seed_torch(*key)  # for a user's dropout
        self.objective.train()
        self.accumulate(self.to_batches(pieces, key, size, progress), size)
        self.objective.backbone.eval()
        self.apply(self.settings.lr * 0.5 * (1 + math.cos(math.pi * progress)), progress)

    def _weights(self) -> dict[str, Tensor]:
        return flatten(atc=self.objective.state_dict(), atc_optimiser=self.optimiser.state_dict())

    def state(self) -> dict[str, Tensor]:
        replay = {name: torch.from_numpy(array) for name, array in self.observations.state().items()}
        return self._weights() | flatten(observations=replay)

    def restore(self, saved: dict[str, Tensor]) -> None:
        copy_into(self._weights(), saved)
        self.observations.restore({name: saved[f"observations.{name}"].numpy() for name in self.observations.state()})
