"""Algorithm 1's encoder updates: ATC on a replay of the observations that PPO meets."""

import math

import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Windows
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives import Parts, Targets
from atari_pb.objectives.atc_residual import ResidualATC
from atari_pb.scenarios.ppo.observation_replay import Observations
from atari_pb.seeding import stream
from atari_pb.specs.protocol import PPO, Augmentation, Contrast, Model
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import Optimiser, move_average
from atari_pb.training.resume import copy_into, flatten


def update_counts(contrast: Contrast, ppo: PPO) -> list[int]:
    """How many updates follow each iteration: round(updates r^2), where r falls from 1 at `contrast_from` to 0.

    The initial ones follow the last iteration of the warm-up.
    """
    counts = []
    for start in range(0, ppo.steps, ppo.iteration_steps):
        step = start + ppo.iteration_steps
        left = max(0.0, (ppo.steps - step) / (ppo.steps - contrast.contrast_from))
        annealed = round(contrast.updates * left**2) if step >= contrast.contrast_from else 0
        counts.append(annealed + contrast.initial_updates * (start < contrast.policy_from <= step))
    return counts


class OnlineATC:
    """It has an optimiser of its own, whose rate falls on a half cosine over all its updates."""

    def __init__(
        self,
        backbone: nn.Module,
        game: str,
        *,
        model: Model,
        settings: Contrast,
        ppo: PPO,
        augmentation: Augmentation,
        seed: int,
        hardware: Hardware,
    ) -> None:
        self.settings, self._augmentation, self._seed, self._hardware = settings, augmentation, seed, hardware
        seed_torch("online atc", seed)
        options = settings.model_dump(include={"future", "sequence", "code", "hidden", "shift_chance", "keep_rate"})
        self.objective = hardware.to_device(ResidualATC(Parts(backbone, [game], model), **options))
        self._optimiser = Optimiser(
            self.objective.parameter_groups(), hardware, betas=ppo.betas, eps=ppo.eps, clip=settings.clip
        )
        self.observations = Observations(min(settings.replay_size, ppo.steps + ppo.iteration_steps), ppo.environments)
        self._counts = update_counts(settings, ppo)
        self.metrics = Averages()

    def updates_due(self, iteration: int) -> range:
        done = sum(self._counts[:iteration])
        return range(done, done + self._counts[iteration])

    def update(self, number: int) -> None:
        size, progress = self.settings.batch_size, number / sum(self._counts)
        key = ("online atc", self._seed, number)
        windows = self.observations.sample(size, max(self.objective.window.stacks), stream(*key))
        stacks = self._hardware.compute.micro_batch
        at_once = max(1, stacks // self.settings.sequence) if stacks else size
        batches = [
            Batch(
                Windows(**{name: field[first : first + at_once] for name, field in vars(windows).items()}),
                self._augmentation,
                key=key,
                rows=range(size)[first : first + at_once],
                batch_size=size,
                progress=progress,
                device=self._hardware.device,
            )
            for first in range(0, size, at_once)
        ]
        with torch.no_grad(), self._hardware.autocast():
            whole = {"codes": torch.cat([self.objective.targets(batch)["codes"] for batch in batches])}
        for batch in batches:
            with self._hardware.autocast():
                losses, metrics = self.objective.loss(batch, Targets(whole, batch.rows))
            self._optimiser.backward(losses.sum() / size)
            self.metrics.add({"atc_loss": losses, "atc_accuracy": metrics["accuracy"]}, weight=len(batch))
        self._optimiser.step(self.settings.lr * 0.5 * (1 + math.cos(math.pi * progress)))
        for source, average in self.objective.moving_averages:
            move_average(source, average, self.settings.keep_rate)

    def _weights(self) -> dict[str, Tensor]:
        return flatten(atc=self.objective.state_dict(), atc_optimiser=self._optimiser.state_dict())

    def state(self) -> dict[str, Tensor]:
        replay = {name: torch.from_numpy(array) for name, array in self.observations.state().items()}
        return self._weights() | flatten(observations=replay)

    def restore(self, saved: dict[str, Tensor]) -> None:
        copy_into(self._weights(), saved)
        self.observations.restore({name: saved[f"observations.{name}"].numpy() for name in self.observations.state()})
