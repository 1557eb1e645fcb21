"""Rainbow without noisy layers: distributional, dueling, double, n-step and prioritised."""

import copy
import math
from itertools import chain

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from atari_pb.data.augmentation import Draws, augment, to_device
from atari_pb.models.backbones import feature_shape
from atari_pb.models.distributional import of_actions, project
from atari_pb.models.torch_seed import seed_torch
from atari_pb.progress import log
from atari_pb.scenarios.feature_cache import FeatureCache, check_cache_size
from atari_pb.scenarios.networks import allowed_actions, best_actions
from atari_pb.scenarios.rainbow import RainbowSpec
from atari_pb.scenarios.rainbow.head import ReturnHead
from atari_pb.scenarios.rainbow.replay import Replay, Sample
from atari_pb.seeding import stream
from atari_pb.suites import TASKS
from atari_pb.training.graphs import Graphed, Tensors
from atari_pb.training.optimiser import Optimiser, interpolate, move_average
from atari_pb.training.resume import copy_into, flatten
from atari_pb.training.workspace import Workspace


class RainbowAgent:
    """Every random choice follows from `seed` and a counter, so there is no random state to save."""

    def __init__(
        self, spec: RainbowSpec, backbone: nn.Module, actions: Discrete, seed: int, workspace: Workspace
    ) -> None:
        settings, frozen, hardware = spec.training, spec.frozen, workspace.hardware
        self.settings, self.actions, self.seed = settings, allowed_actions(actions), seed
        self._frozen, self._augmentation, self._hardware = frozen, spec.augmentation, hardware
        self._observations = TASKS[spec.emulator.game].observations
        shape = feature_shape(backbone, self._observations)
        rows = settings.kept_views + settings.refreshed_views if frozen and settings.kept_views else settings.batch_size
        hardware.choose_memory_format(backbone, self._observations, rows, not frozen)
        seed_torch("rainbow", seed)
        self.backbone = hardware.to_device(backbone).requires_grad_(not frozen).train(not frozen)
        self.head = hardware.to_device(ReturnHead(shape, spec.model, actions, settings))
        self.target_backbone = self.backbone if frozen else copy.deepcopy(self.backbone).requires_grad_(False).eval()
        self.target_head = copy.deepcopy(self.head).requires_grad_(False)
        hardware.compile(self.backbone)
        self._online = nn.ModuleList([self.head] if frozen else [self.head, self.backbone])
        self._target = nn.ModuleList([self.target_head] if frozen else [self.target_head, self.target_backbone])
        self._optimiser = Optimiser([{"params": self._online.parameters()}], settings, hardware)
        capacity = min(settings.replay_size, 2 * settings.steps) + self._observations.stack
        self.replay = Replay(capacity, self._observations, settings.n_step, settings.gamma)
        self._cache = None
        if frozen and settings.kept_views:
            check_cache_size(backbone, capacity * settings.kept_views, shape, hardware.compute)
            self._cache = FeatureCache(capacity, settings.kept_views, shape, hardware, workspace.spill_folder)
        self.graph: Graphed | None = None
        if hardware.device.type == "cuda" and hardware.compute.cuda_graphs:
            if hardware.compute.fused_optimiser:  # the other counts its steps on the host
                self.graph = Graphed("Rainbow's update", self._learn, self._changed_by_learning)
            else:
                log("Rainbow's update runs eagerly, since a CUDA graph needs compute.fused_optimiser")

    def values(self, images: Tensor) -> Tensor:
        """The target network acts and is scored, as in the released code."""
        return self.target_head.values(self.target_backbone(images))

    def epsilon(self, step: int) -> float:
        settings = self.settings
        return interpolate(settings.epsilon, (step - settings.epsilon_from) / settings.epsilon_steps)

    @torch.no_grad()
    def choose(self, stack: np.ndarray, step: int) -> int:
        rng = stream("explore", self.seed, step)
        if rng.random() < self.epsilon(step):
            return self.actions[rng.integers(len(self.actions))]
        with self._hardware.autocast():
            return int(best_actions(self.values(to_device(stack[None], self._hardware.device) / 255), self.actions))

    def observe(self, stack: np.ndarray, stack_cleared: bool) -> None:
        self.replay.observe(self._observations.newest_frames(stack), stack_cleared)
        self._cache_views(self.replay.observed - 1)

    def updates_due(self, step: int) -> range:
        """The numbers of the updates to make once `step` steps are done."""
        settings = self.settings
        learning = max(0, step - settings.learning_starts)
        rate = settings.updates_per_step
        return range(math.floor(max(0, learning - 1) * rate), math.floor(learning * rate))

    def update(self, number: int) -> float:
        """One gradient step. Returns the mean cross-entropy."""
        settings = self.settings
        progress = number / max(1, self.updates_due(settings.steps).stop)
        rng = stream("replay", self.seed, number)
        if not self._frozen:
            seed_torch(self.seed, number)  # for a foreign backbone's dropout
        sample = self.replay.sample(settings.batch_size, interpolate(settings.priority_correction, progress), rng)
        # The one wait of an update: the next sample depends on these.
        errors = (self.graph or self._learn)(self._batch(sample, number, rng)).cpu().numpy()
        if np.isfinite(errors).all():
            self.replay.prioritise(sample.slots, errors.clip(1e-5, 1e5).astype(float) ** settings.priority_exponent)
        return float(errors.mean())

    def _batch(self, sample: Sample, number: int, rng: np.random.Generator) -> Tensors:
        """`now` and `later` are augmented images, or their features where those are cached."""
        size, device = len(sample.slots), self._hardware.device
        draws = Draws(("update", self.seed, number), range(size), size, device)

        def seen(slots: np.ndarray, name: str) -> Tensor:
            if self._cache is not None:
                return self._cache.get(slots, rng.integers(self.settings.kept_views, size=size))
            return augment(to_device(self.replay.stacks(slots), device), self._augmentation, draws, name)

        return {"now": seen(sample.slots, "now"), "later": seen(sample.next_slots, "later")} | {
            name: to_device(getattr(sample, name), device) for name in ("actions", "returns", "discounts", "weights")
        }

    def _learn(self, batch: Tensors) -> Tensor:
        """Returns each row's loss. A CUDA graph records this, so nothing in it may wait, or vary on the host."""

        def encode(backbone: nn.Module, name: str) -> Tensor:
            return backbone(batch[name]) if self._cache is None else batch[name]

        with torch.no_grad(), self._hardware.autocast():
            features = encode(self.backbone, "later")
            best = best_actions(self.head.values(features), self.actions)
            if not self._frozen:  # a frozen backbone is its own target, so one pass serves both heads
                features = encode(self.target_backbone, "later")
            outcome = of_actions(self.target_head(features), best).exp()
            target = project(outcome, batch["returns"], batch["discounts"], self.head.support)
        with self._hardware.autocast():  # a block of its own, or autocast may reuse weights cast without gradient
            predicted = of_actions(self.head(encode(self.backbone, "now")), batch["actions"])
            losses = -(target * predicted).sum(1)
        self._optimiser.backward((losses * batch["weights"]).mean())
        self._optimiser.step(self.settings.lr)
        move_average(self._online, self._target, self.settings.keep_rate)
        return losses.detach()

    def _changed_by_learning(self) -> Tensors:
        online, target = (
            dict(chain(each.named_parameters(), each.named_buffers())) for each in (self._online, self._target)
        )
        return flatten(online=online, target=target, optimiser=self._optimiser.state_dict())

    @torch.no_grad()
    def _cache_views(self, observation: int) -> None:
        """Encode this observation, and some older ones afresh. Doing so again in order restores the cache."""
        if self._cache is None:
            return
        views, capacity, device = self.settings.kept_views, self.replay.capacity, self._hardware.device
        older = stream("refresh", self.seed, observation).integers(
            min(observation + 1, capacity), size=self.settings.refreshed_views
        )
        slots = np.append(observation % capacity, older)
        stacks = to_device(self.replay.stacks(slots.repeat(views)), device)
        draws = Draws(("views", self.seed, observation), range(len(stacks)), len(stacks), device)
        with self._hardware.autocast():
            features = self.backbone(augment(stacks, self._augmentation, draws, "view"))
        for slot, of_slot in zip(slots, features.split(views), strict=True):
            self._cache.put(slot, of_slot[None])

    def _weights(self) -> dict[str, Tensor]:
        return flatten(
            online=self._online.state_dict(), target=self._target.state_dict(), optimiser=self._optimiser.state_dict()
        )

    def state(self) -> dict[str, Tensor]:
        replay = {name: torch.from_numpy(array) for name, array in self.replay.state().items()}
        return self._weights() | flatten(replay=replay)

    def restore(self, saved: dict[str, Tensor]) -> None:
        copy_into(self._weights(), saved)
        self.replay.restore({name: saved[f"replay.{name}"].numpy() for name in self.replay.state()})
        for observation in range(max(0, self.replay.observed - self.replay.capacity), self.replay.observed):
            self._cache_views(observation)
