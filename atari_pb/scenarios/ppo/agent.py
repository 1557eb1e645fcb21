"""PPO with a clipped ratio and generalised advantage estimation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.models.backbones import feature_shape, kaiming
from atari_pb.models.distributional import of_actions
from atari_pb.models.necks import build_neck
from atari_pb.models.precision import full_precision
from atari_pb.models.torch_seed import seed_torch
from atari_pb.seeding import stream
from atari_pb.specs.protocol import PPO, Model
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import Optimiser
from atari_pb.training.resume import flatten


def advantages(rewards: np.ndarray, values: np.ndarray, over: np.ndarray, gamma: float, decay: float) -> np.ndarray:
    """Time is the first axis, and `values` has one step more. `over` marks an episode's last step."""
    errors = rewards + gamma * ~over * values[1:] - values[:-1]
    for time in reversed(range(len(errors) - 1)):
        errors[time] += gamma * decay * ~over[time] * errors[time + 1]
    return errors.astype(np.float32)


@dataclass
class Rollout:
    """One row per step. `inputs` are a frozen backbone's features, and otherwise stacks. Choices count from 0."""

    inputs: Tensor
    choices: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class PPOAgent:
    """With `frozen`, the policy's gradient stops at the features, and a step is encoded once for all epochs."""

    def __init__(
        self,
        backbone: nn.Module,
        actions: range,
        *,
        frozen: bool,
        model: Model,
        settings: PPO,
        seed: int,
        hardware: Hardware,
    ) -> None:
        self.settings, self.actions, self.seed, self.hardware, self._frozen = settings, actions, seed, hardware, frozen
        shape = feature_shape(backbone)
        seed_torch("ppo", seed)
        self.backbone = hardware.to_device(backbone).train(not frozen)
        layers = nn.Sequential(build_neck(1, shape, model), nn.Linear(model.latent, len(actions) + 1))
        self.head = hardware.to_device(kaiming(layers))
        hardware.compile(self.backbone)
        self._trained = nn.ModuleList([self.head] if frozen else [self.head, self.backbone])
        self._optimiser = Optimiser(
            [{"params": self._trained.parameters()}],
            hardware,
            betas=settings.betas,
            eps=settings.eps,
            clip=settings.clip,
        )
        self.metrics = Averages()

    @torch.no_grad()
    def inputs(self, stacks: np.ndarray) -> Tensor:
        images = to_device(stacks.copy(), self.hardware.device)
        with self.hardware.autocast():
            return self.backbone(images / 255) if self._frozen else images

    def evaluate_actions(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each choice's log-probability, and the value."""
        with self.hardware.autocast():
            features = inputs if self._frozen else self.backbone(inputs / 255)
            with full_precision(features):
                outputs = self.head(features.float())
        return outputs[:, :-1].log_softmax(1), outputs[:, -1]

    @torch.no_grad()
    def act(self, stacks: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, np.ndarray, np.ndarray, np.ndarray]:
        """The inputs, a choice drawn for each, its log-probability, and the value."""
        inputs = self.inputs(stacks)
        logs, values = (each.cpu().numpy() for each in self.evaluate_actions(inputs))
        choices = (logs + rng.gumbel(size=logs.shape)).argmax(1)
        return inputs, choices, logs[np.arange(len(logs)), choices], values

    @torch.no_grad()
    def values(self, stacks: np.ndarray) -> np.ndarray:
        return self.evaluate_actions(self.inputs(stacks))[1].cpu().numpy()

    def losses(self, rollout: Rollout, rows: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        logs, values = self.evaluate_actions(rollout.inputs.index_select(0, rows))
        ratio = (of_actions(logs, rollout.choices[rows]) - rollout.log_probs[rows]).exp()
        gain = rollout.advantages[rows]
        surrogate = torch.minimum(ratio * gain, ratio.clamp(1 - settings.ratio_clip, 1 + settings.ratio_clip) * gain)
        error, entropy = 0.5 * (values - rollout.returns[rows]) ** 2, -(logs.exp() * logs).sum(1)
        loss = -surrogate + settings.value_weight * error - settings.entropy_weight * entropy
        return {"loss": loss, "value_error": error, "entropy": entropy}

    def update(self, rollout: Rollout, step: int) -> None:
        """All epochs on the rollout that began at `step`. The rate falls in a line to 0 at the last step."""
        settings, rng = self.settings, stream("minibatches", self.seed, step)
        if not self._frozen:
            seed_torch(self.seed, step)  # for a foreign backbone's dropout
        for _ in range(settings.epochs):
            order = to_device(rng.permutation(len(rollout.choices)), self.hardware.device)
            for minibatch in order.tensor_split(settings.minibatches):
                at_once = None if self._frozen else self.hardware.compute.micro_batch
                for rows in minibatch.split(at_once or len(minibatch)):
                    metrics = self.losses(rollout, rows)
                    self._optimiser.backward(metrics["loss"].sum() / len(minibatch))
                    self.metrics.add(metrics, weight=len(rows))
                self._optimiser.step(settings.lr * (1 - step / settings.steps))

    def state(self) -> dict[str, Tensor]:
        return flatten(trained=self._trained.state_dict(), optimiser=self._optimiser.state_dict())
