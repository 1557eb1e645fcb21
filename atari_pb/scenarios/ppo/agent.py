"""PPO with a clipped ratio and generalised advantage estimation."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from atari_pb.data.augmentation import as_images, to_device
from atari_pb.models.backbones import feature_shape, kaiming
from atari_pb.models.distributional import of_actions
from atari_pb.models.precision import full_precision
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios.networks import Head, allowed_actions, sample
from atari_pb.scenarios.ppo import PPOSpec
from atari_pb.scenarios.ppo.centring import Centre, policy_neck
from atari_pb.scenarios.ppo.recurrent import Memory, RecurrentActorCritic
from atari_pb.seeding import stream
from atari_pb.specs.protocol import Model
from atari_pb.specs.task import Observations
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import freeze, to_train
from atari_pb.training.memory_format import takes_channels_last
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import Optimiser
from atari_pb.training.resume import flatten


def advantages(rewards: np.ndarray, values: np.ndarray, over: np.ndarray, gamma: float, decay: float) -> np.ndarray:
    """Compute GAE. Time is the first axis, `values` has one extra step, and `over` marks an episode's last step."""
    errors = rewards + gamma * ~over * values[1:] - values[:-1]
    for time in reversed(range(len(errors) - 1)):
        errors[time] += gamma * decay * ~over[time] * errors[time + 1]
    return errors.astype(np.float32)


@dataclass
class Rollout:
    """One iteration's transitions, ordered by time and then environment. A choice is an action indexed from 0."""

    inputs: Tensor
    """Features if the backbone is frozen, and otherwise stacks."""
    choices: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    memory: Memory | None = field(default=None, kw_only=True)


class ActorCritic(nn.Sequential, Head):
    """A head that maps a feature map to action log-probabilities, indexed from 0, and a value."""

    def __init__(self, shape: tuple[int, int, int], model: Model, actions: Discrete, centred: bool = False) -> None:
        super().__init__(policy_neck(shape, model, centred), nn.Linear(model.latent, int(actions.n) + 1))
        self.allowed = allowed_actions(actions)
        kaiming(self)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(features):
            outputs = super().forward(features.float())
        return outputs[:, :-1].log_softmax(1), outputs[:, -1]

    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        return sample(self(features)[0].cpu().numpy(), rng) + self.allowed.start


def actor_critic(shape: tuple[int, int, int], spec: PPOSpec, actions: Discrete) -> Head:
    if spec.training.lstm:
        return RecurrentActorCritic(shape, spec, actions)
    return ActorCritic(shape, spec.model, actions, spec.centres_features)


class PPOAgent:
    """PPO's agent. With `frozen`, the policy's gradient stops at the features, and all epochs share one encoding.

    The backbone learns in eval mode, since dropout or batch statistics would move the probability ratios away from 1.
    """

    observations: Observations | None = None
    """The agent's observations, if they are not the task's frames."""

    def __init__(self, spec: PPOSpec, backbone: nn.Module, actions: Discrete, seed: int, hardware: Hardware) -> None:
        self.settings, self.seed, self.hardware, self._frozen = spec.training, seed, hardware, spec.frozen
        self.task, self.actions = TASKS[spec.emulator.game], allowed_actions(actions)
        observations = self.observations or self.task.observations
        shape = feature_shape(backbone, observations)
        rows = spec.training.iteration_steps // spec.training.minibatches
        self.encoder = None if spec.trains_backbone else freeze(backbone, observations, hardware, rows)
        if spec.trains_backbone:
            to_train(backbone, observations, hardware, rows)
        seed_torch("ppo", seed)
        self.backbone = backbone.eval()
        self.head = hardware.to_device(actor_critic(shape, spec, actions))
        self.memory = None
        """The LSTM's state and inputs for the next step of the training environments."""
        if spec.training.lstm:
            self.memory = Memory.blank(spec.training.environments, spec.model.latent, hardware.device)
        self._channels_last = takes_channels_last(backbone)
        if spec.trains_backbone:
            hardware.compile(self.backbone)
        self._trained = nn.ModuleList([self.head] if spec.frozen else [self.head, self.backbone])
        self._optimiser = Optimiser([{"params": self._trained.parameters()}], spec.training, hardware)
        self.metrics = Averages()

    def _encode(self, stacks: Tensor) -> Tensor:
        with self.hardware.autocast():
            return (self.encoder or self.backbone)(as_images(stacks, self._channels_last))

    @torch.no_grad()
    def inputs(self, stacks: np.ndarray) -> Tensor:
        images = to_device(stacks.copy(), self.hardware.device)
        return self._encode(images) if self._frozen else images

    def evaluate_actions(self, inputs: Tensor, memory: Memory | None = None) -> tuple[Tensor, ...]:
        """Return the actions' log-probabilities, the value and, with an LSTM, its last state."""
        features = inputs if self._frozen else self._encode(inputs)
        return self.head(features, memory) if memory else self.head(features)

    @torch.no_grad()
    def act(self, stacks: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, np.ndarray, np.ndarray, np.ndarray]:
        """Return the network's inputs, the sampled actions, the actions' log-probabilities, and the values."""
        inputs = self.inputs(stacks)
        outputs = self.evaluate_actions(inputs, self.memory)
        self.memory = self.memory and replace(self.memory, state=outputs[2])
        log_probs, values = (each.cpu().numpy() for each in outputs[:2])
        choices = sample(log_probs, rng)
        return inputs, choices, log_probs[np.arange(len(log_probs)), choices], values

    @torch.no_grad()
    def values(self, stacks: np.ndarray, environments: np.ndarray | None = None) -> np.ndarray:
        """Estimate the stacks' values. `environments` has the indices of their environments, by default all."""
        memory = self.memory if environments is None else self.memory and self.memory.of(environments)
        return self.evaluate_actions(self.inputs(stacks), memory)[1].cpu().numpy()

    def losses(self, rollout: Rollout, rows: Tensor, memory: Memory | None = None) -> dict[str, Tensor]:
        settings = self.settings
        log_probs, values, *_ = self.evaluate_actions(rollout.inputs.index_select(0, rows), memory)
        ratio = (of_actions(log_probs, rollout.choices[rows]) - rollout.log_probs[rows]).exp()
        advantage = rollout.advantages[rows]
        clipped = ratio.clamp(1 - settings.ratio_clip, 1 + settings.ratio_clip)
        surrogate = torch.minimum(ratio * advantage, clipped * advantage)
        error, entropy = 0.5 * (values - rollout.returns[rows]) ** 2, -(log_probs.exp() * log_probs).sum(1)
        loss = -surrogate + settings.value_weight * error - settings.entropy_weight * entropy
        return {"loss": loss, "value_error": error, "entropy": entropy}

    def passes(self, rollout: Rollout, drawn: np.ndarray) -> Iterator[tuple[Tensor, Memory | None]]:
        """Split a minibatch into micro-batches. `drawn` indexes transitions or, with an LSTM, environments."""
        times = np.arange(self.settings.rollout if rollout.memory else 1)[:, None]
        stacks = None if self._frozen else self.hardware.compute.micro_batch
        size = max(1, stacks // len(times)) if stacks else len(drawn)
        for part in np.split(drawn, range(size, len(drawn), size)):
            rows = (times * self.settings.environments + part).ravel()
            yield to_device(rows, self.hardware.device), rollout.memory and rollout.memory.of(part)

    def update(self, rollout: Rollout, step: int) -> None:
        """Train for all epochs on the rollout that began at `step`."""
        settings, rng = self.settings, stream("minibatches", self.seed, step)
        count = settings.environments if rollout.memory else len(rollout.choices)
        for _ in range(settings.epochs):
            for drawn in np.array_split(rng.permutation(count), settings.minibatches):
                for rows, memory in self.passes(rollout, drawn):
                    metrics = self.losses(rollout, rows, memory)
                    self._optimiser.backward(metrics["loss"].sum() / (len(drawn) * len(rollout.choices) // count))
                    self.metrics.add(metrics, weight=len(rows))
                zero_at = max(settings.steps, settings.anneal_steps or 0)
                self._optimiser.step(settings.lr * (1 - settings.anneal_lr * step / zero_at))
        for module in self.head.modules():
            if isinstance(module, Centre):  # after the update, so that PPO's probability ratios start at 1
                module.add(rollout.inputs)

    def state(self) -> dict[str, Tensor]:
        """Return the state's tensors, not copies. Copy into these tensors to restore a saved state."""
        memory = {name: torch.as_tensor(each) for name, each in vars(self.memory).items()} if self.memory else {}
        return flatten(trained=self._trained.state_dict(), optimiser=self._optimiser.state_dict(), memory=memory)
