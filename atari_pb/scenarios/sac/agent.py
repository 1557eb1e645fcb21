"""Soft actor-critic with two critics and a learnt temperature."""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import Draws, shift, subpixel_shift, to_device
from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios.sac import SACSpec
from atari_pb.scenarios.sac.networks import Actor, Critics
from atari_pb.scenarios.sac.online_atc import SuccessorATC
from atari_pb.scenarios.sac.replay import Replay
from atari_pb.seeding import stream
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import freeze, to_train
from atari_pb.training.memory_format import takes_channels_last
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import Optimiser, move_average
from atari_pb.training.resume import copy_into, flatten


class Batch(NamedTuple):
    """A sampled batch. `now` and `later` are shifted images, or shifted feature maps if the buffer stores features."""

    now: Tensor
    later: Tensor
    actions: Tensor
    rewards: Tensor
    terminals: Tensor
    noise: Tensor
    """Shape (N, 2, actions): the noise for the actions at the observation and at its successor."""


class SACAgent:
    """SAC's networks and their updates. Only the critics' gradient can reach the backbone, which stays in eval mode."""

    def __init__(self, spec: SACSpec, backbone: nn.Module, actions: int, seed: int, hardware: Hardware) -> None:
        self._spec, self._seed, self._hardware, self._actions = spec, seed, hardware, actions
        self.settings = settings = spec.training
        self._observations = observations = TASKS[spec.emulator.game].observations
        shape = feature_shape(backbone, observations)
        self.encoder = None if spec.trains_backbone else freeze(backbone, observations, hardware, settings.batch_size)
        if spec.trains_backbone:
            to_train(backbone, observations, hardware, settings.batch_size)
        seed_torch("sac", seed)
        self.actor = hardware.to_device(Actor(shape, settings, actions))
        self.critics = hardware.to_device(Critics(shape, settings, actions))
        self.backbone = backbone.eval()
        self.atc = SuccessorATC(spec, backbone, hardware) if spec.contrast else None
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.target_backbone = copy.deepcopy(backbone).requires_grad_(False) if spec.trains_backbone else backbone
        self._channels_last = takes_channels_last(backbone)
        if spec.trains_backbone:
            hardware.compile(self.backbone)
        self.log_temperature = torch.tensor(math.log(settings.temperature), device=hardware.device, requires_grad=True)
        by_critics = nn.ModuleList([self.critics] if spec.frozen else [self.critics, backbone])
        for_temperature = settings.model_copy(update={"betas": settings.temperature_betas, "clip": None})
        self._critic_adam = Optimiser([{"params": by_critics.parameters()}], settings, hardware)
        self._actor_adam = Optimiser([{"params": self.actor.parameters()}], settings, hardware)
        self._temperature_adam = Optimiser([{"params": [self.log_temperature]}], for_temperature, hardware)
        if spec.stores_latents:
            self.replay = Replay(settings.capacity, np.zeros(shape, np.float32), 1, False, actions)
        else:
            frame, black = np.zeros(observations.frame_shape, np.uint8), observations.padding == "black"
            self.replay = Replay(settings.capacity, frame, observations.stack, black, actions)
        self.metrics = Averages()

    def _encode(self, backbone: nn.Module, images: Tensor) -> Tensor:
        with self._hardware.autocast():
            return (self.encoder or backbone)(images).float()

    @torch.no_grad()
    def features(self, stack: np.ndarray) -> Tensor:
        """Encode a stack for acting, without augmentation."""
        return self._encode(self.backbone, to_device(stack[None], self._hardware.device) / 255)

    def observe(self, stack: np.ndarray, first: bool) -> None:
        stored = self._spec.stores_latents
        item = self.features(stack)[0].cpu().numpy() if stored else self._observations.newest_frames(stack)
        self.replay.observe(item, first)

    @torch.no_grad()
    def choose(self, stack: np.ndarray, step: int) -> np.ndarray:
        mean, log_std = (each[0].cpu().numpy() for each in self.actor(self.features(stack)))
        spread = self.settings.warm_up_noise if step < self.settings.learning_starts else np.exp(log_std)
        return np.tanh(mean + spread * stream("action", self._seed, step).standard_normal(self._actions, np.float32))

    def batch(self, *key: object) -> Batch:
        size, device = self.settings.batch_size, self._hardware.device
        sample = self.replay.sample(size, stream("replay", self._seed, *key))
        items, actions, rewards, terminals = (to_device(field, device) for field in sample)
        draws = Draws(("sac", self._seed, *key), range(size), size, device)
        if self._spec.stores_latents:
            now, later = (subpixel_shift(items[:, time], self.settings.latent_shift, draws, time) for time in (0, 1))
        else:
            stacks = (items[:, time : time + self._observations.stack].flatten(1, -3) for time in (0, 1))
            pad = self._spec.augmentation.shift
            now, later = (shift(each, pad, draws, time, self._channels_last) for time, each in enumerate(stacks))
        return Batch(now, later, actions, rewards, terminals, draws.normal("noise", 2, self._actions))

    @torch.no_grad()
    def q_targets(self, batch: Batch) -> Tensor:
        """Compute the critics' targets. The actor chooses the next action from the target backbone's features."""
        features = batch.later if self._spec.stores_latents else self._encode(self.target_backbone, batch.later)
        actions, log_prob = self.actor.sample(features, batch.noise[:, 1])
        values = self.target_critics(self.target_critics.latent(features), actions).amin(1)
        return batch.rewards + self.settings.gamma * ~batch.terminals * (values - self.log_temperature.exp() * log_prob)

    def losses(self, batch: Batch, features: Tensor, with_actor: bool) -> dict[str, Tensor]:
        """Compute SAC's losses, all with the weights from before this update."""
        latents = self.critics.latent(features.detach() if self._spec.frozen else features)
        errors = self.critics(latents, batch.actions) - self.q_targets(batch)[:, None]
        losses = {"critic_loss": 0.5 * errors.square().sum(1).mean()}
        if with_actor:
            actions, log_prob = self.actor.sample(features.detach(), batch.noise[:, 0])
            values = self.critics(latents.detach(), actions).amin(1)
            losses["actor_loss"] = (self.log_temperature.detach().exp() * log_prob - values).mean()
            losses["temperature_loss"] = -self.log_temperature * (log_prob.detach().mean() - self._actions)
        return losses

    def learn(self, batch: Batch, with_actor: bool) -> Tensor:
        """Make SAC's part of an update, and return the batch's features."""
        settings = self.settings
        features = batch.now if self._spec.stores_latents else self._encode(self.backbone, batch.now)
        losses = self.losses(batch, features, with_actor)
        adams = (self._critic_adam, self._actor_adam, self._temperature_adam)[: len(losses)]
        for adam, loss in zip(adams, losses.values(), strict=True):
            adam.scaled(loss).backward(inputs=adam.weights)
        for adam, lr in zip(adams, (settings.lr, settings.lr, settings.temperature_lr), strict=False):
            adam.step(lr)
        if with_actor:
            move_average(self.critics.mlps, self.target_critics.mlps, settings.keep_rate)
            move_average(self.critics.latent, self.target_critics.latent, settings.encoder_keep_rate)
            if self._spec.trains_backbone:
                move_average(self.backbone, self.target_backbone, settings.encoder_keep_rate)
        self.metrics.add(losses | {"temperature": self.log_temperature.exp()})
        return features

    def update(self, number: int) -> None:
        batch = self.batch(number)
        features = self.learn(batch, with_actor=number % self.settings.actor_every == 0)
        for extra in range(self.atc.settings.updates if self.atc else 0):
            assert self.atc is not None
            if extra:
                batch = self.batch(number, extra)
                features = self._encode(self.backbone, batch.now)
            progress = number / (self.settings.steps - self.settings.learning_starts + 1)
            self.metrics.add(self.atc.update(features, batch.later, progress))

    def _weights(self) -> dict[str, Tensor]:
        networks = ["actor", "critics", "target_critics"]
        if self._spec.trains_backbone:
            networks += ["backbone", "target_backbone"]
        adams = {
            "optimiser": self._critic_adam,
            "actor_adam": self._actor_adam,
            "temperature_adam": self._temperature_adam,
        }
        weights = flatten(
            **{name: getattr(self, name).state_dict() for name in networks},
            **{name: adam.state_dict() for name, adam in adams.items()},
        )
        return weights | {"log_temperature": self.log_temperature} | (self.atc.state() if self.atc else {})

    def state(self) -> dict[str, Tensor]:
        replay = {name: torch.from_numpy(each) for name, each in self.replay.state().items()}
        return self._weights() | flatten(replay=replay)

    def restore(self, saved: dict[str, Tensor]) -> None:
        copy_into(self._weights(), saved)
        self.replay.restore({name: saved[f"replay.{name}"].numpy() for name in self.replay.state()})
