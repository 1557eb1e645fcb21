"""ATC between the observations of SAC's batches and their successors."""

import math

import torch
from torch import Tensor, nn

from atari_pb.objectives import Parts, info_nce
from atari_pb.objectives.atc_residual import ResidualATC
from atari_pb.scenarios.sac import SACSpec
from atari_pb.training.devices import Hardware
from atari_pb.training.optimiser import Optimiser, move_average
from atari_pb.training.resume import flatten


class SuccessorATC:
    """ATC trained alongside SAC, with its own optimiser and moving average."""

    def __init__(self, spec: SACSpec, backbone: nn.Module, hardware: Hardware) -> None:
        assert spec.contrast is not None
        self.settings, self._hardware = spec.contrast, hardware
        options = self.settings.model_dump(include={"code", "hidden", "keep_rate"})
        parts = Parts(backbone, [spec.emulator.game], spec.model)
        self.objective = hardware.to_device(ResidualATC(parts, future=1, sequence=1, shift_chance=1, **options))
        adam = spec.training.model_copy(update={"clip": self.settings.clip})
        self._optimiser = Optimiser(self.objective.parameter_groups(), adam, hardware)

    def update(self, features: Tensor, successors: Tensor, progress: float) -> dict[str, Tensor]:
        """Make one ATC update. `features` are the anchors' feature maps, whose autograd graph SAC has left intact."""
        atc = self.objective
        with self._hardware.autocast():
            positives = atc.average(successors)
            predictions = atc.contraster(atc.encoder[1](features))
            losses, metrics = info_nce(predictions, positives, torch.arange(len(features), device=features.device))
        self._optimiser.backward(losses.mean())
        self._optimiser.step(self.settings.lr * 0.5 * (1 + math.cos(math.pi * progress)))
        move_average(atc.encoder, atc.average, self.settings.keep_rate)
        return {"atc_loss": losses, "atc_accuracy": metrics["accuracy"]}

    def state(self) -> dict[str, Tensor]:
        return flatten(atc=self.objective.state_dict(), atc_optimiser=self._optimiser.state_dict())
