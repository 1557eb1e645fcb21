"""Rainbow without noisy layers, for several agents at once: distributional, dueling, double, n-step and prioritised."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import as_images, draw_views, in_views, to_device
from atari_pb.models.distributional import of_actions, project
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios.feature_cache import FeatureCache, MemoryBudget
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.head import ReturnHeads
from atari_pb.scenarios.rainbow.replay import Replays, Sample
from atari_pb.seeding import stream
from atari_pb.training.devices import HostCopy
from atari_pb.training.graphs import Tensors, graphed
from atari_pb.training.optimiser import Optimiser, interpolate, move_average
from atari_pb.training.resume import flatten


class RainbowLearner:
    """The updates of a group of agents, with one encoder pass and one batched step. Groups need a frozen backbone.

    The target network acts, as in the authors' code. A frozen encoder's passes also encode the stacks to act on.
    """

    def __init__(self, agents: Sequence[RainbowAgent], budget: MemoryBudget) -> None:
        self._agents, first = agents, agents[0]
        self._settings, self._augmentation = first.spec.training, first.spec.augmentation
        self._hardware = hardware = first.workspace.hardware
        self._encoder, self._backbone, self._target_backbone = first.encoder, first.backbone, first.target_backbone
        self._heads = ReturnHeads([agent.head for agent in agents], hardware)
        self._target_heads = ReturnHeads([agent.target_head for agent in agents], hardware)
        self._online = nn.ModuleList([self._heads] if self._encoder else [self._heads, self._backbone])
        self._target = nn.ModuleList([self._target_heads, *([] if self._encoder else [self._target_backbone])])
        self._optimiser = Optimiser.joined([agent.optimiser for agent in agents], list(self._heads.weights))
        self.replays = Replays([agent.replay for agent in agents], hardware.device, budget)
        self._newest = torch.zeros(len(agents), 1, *first.shape, device=hardware.device)
        self._outcome, self._acts = torch.zeros(2, len(agents), device=hardware.device), False
        self.cache, self.graph = None, None
        self._cached = [max(0, agent.replay.observed - self.replays.capacity) for agent in agents]
        if self._encoder and self._settings.kept_views:
            rows = self.replays.priorities.numel() * self._settings.kept_views
            self.cache = FeatureCache(rows, first.shape, hardware, budget, first.workspace.spill_folder)
        if self.cache.on_device if self.cache else self.replays.on_device:
            self.graph = graphed("Rainbow's update", self._learn, self._changed_by_learning, hardware)

    def advance(self, updates: range, acts: bool) -> HostCopy:
        """Store new transitions and make `updates`. Return each run's last loss and, if `acts`, its greedy action."""
        self.replays.flush()
        self._cache_views()
        for number in updates:
            self._acts = bool(self._encoder and (self.graph or (acts and number == updates[-1])))
            seed_torch(self._agents[0].seed, number)  # for a user's stochastic backbone, whose runs are never grouped
            self._outcome[0] = (self.graph or self._learn)({"draws": self._draws(number)})
        if acts and not (updates and self._encoder):
            if not self.cache:
                with torch.no_grad(), self._hardware.autocast():
                    self._newest[:, 0] = (self._encoder or self._target_backbone)(self._newest_images())
            self._act()
        return HostCopy(self._outcome)

    def _newest_images(self) -> Tensor:
        return as_images(self.replays.stacks(self.replays.newest))

    def _act(self) -> None:
        self._outcome[1] = self._target_heads.greedy(self._newest)[:, 0]

    def _draws(self, number: int) -> Tensor:
        """Draw, for each run and sample: a quantile of the priorities, the importance exponent, and two views."""
        settings, size, runs = self._settings, self._settings.batch_size, []
        progress = number / max(1, settings.updates_due(settings.steps).stop)
        correction = np.full(size, interpolate(settings.priority_correction, progress))
        for agent in self._agents:
            rng, key = stream("replay", agent.seed, number), ("update", agent.seed, number)
            shares = (np.arange(size) + rng.random(size)) / size  # stratified sampling
            views = [
                rng.integers(settings.kept_views, size=size)
                if self.cache
                else draw_views(self._augmentation, key, name, size)
                for name in ("now", "later")
            ]
            runs.append(np.column_stack([shares, correction, *views]))
        return to_device(np.array(runs, np.float32), self._hardware.device)

    def _features(self, sample: Sample, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sampled stacks' features, and their successors' features from the online and target backbones."""
        slots, views = torch.stack([sample.slots, sample.next_slots]), torch.stack(views.chunk(2, 2))
        if self.cache:
            now, later = self.cache.get(slots * self._settings.kept_views + views[..., 0].long())
            return now, later, later
        images = in_views(self.replays.stacks(slots), self._augmentation, views.flatten(0, 2))
        if self._encoder:  # a frozen backbone is its own target, so one pass serves both heads
            features = self._encoder(torch.cat([images, self._newest_images()]) if self._acts else images)
            if self._acts:
                self._newest[:, 0] = features[len(images) :]
            now, later = features[: len(images)].unflatten(0, slots.shape)
            return now, later, later
        now, later = images.chunk(2)
        with torch.no_grad(), self._hardware.autocast():
            online, target = self._backbone(later), self._target_backbone(later)
        with self._hardware.autocast():  # a separate block, or autocast may reuse weights cast without gradient
            return self._backbone(now)[None], online[None], target[None]

    def _learn(self, inputs: Tensors) -> Tensor:
        """Update, and return each run's mean loss. As a CUDA graph, this must not synchronise or use host state."""
        settings, draws = self._settings, inputs["draws"]
        sample = self.replays.sample(draws[..., 0], draws[..., 1])
        now, later, later_by_target = self._features(sample, draws[..., 2:])
        with torch.no_grad():
            best = self._heads.greedy(later).flatten()
            outcome = of_actions(self._target_heads(later_by_target).flatten(0, 1), best).exp()
            target = project(outcome, sample.returns.flatten(), sample.discounts.flatten(), self._heads.support)
        predicted = of_actions(self._heads(now).flatten(0, 1), sample.actions.flatten())
        losses = -(target * predicted).sum(1).view_as(sample.weights)
        self._optimiser.backward((losses * sample.weights).sum() / settings.batch_size)
        self._optimiser.step(settings.lr)
        move_average(self._online, self._target, settings.keep_rate)
        errors = losses.detach()
        self.replays.prioritise(sample.slots, errors.nan_to_num(1.0).clamp(1e-5, 1e5) ** settings.priority_exponent)
        if self._acts:
            self._act()
        return errors.mean(1)

    def _changed_by_learning(self) -> Tensors:
        online = dict(chain(self._online.named_parameters(), self._online.named_buffers()))
        target = dict(chain(self._target.named_parameters(), self._target.named_buffers()))
        replay = {"priorities": self.replays.priorities, "highest": self.replays.highest}
        return flatten(online=online, target=target, optimiser=self._optimiser.state_dict(), replay=replay)

    def _cache_views(self) -> None:
        """Encode each new observation, and refresh some older views. Repeating the calls restores the cache.

        All passes have the same size, so that rounding is the same. A run with nothing new re-encodes its newest stack.
        """
        settings, capacity, device = self._settings, self.replays.capacity, self._hardware.device
        observed, kept = [agent.replay.observed for agent in self._agents], settings.kept_views
        while self.cache and self._encoder and self._cached != observed:
            self._cached = [min(done + 1, last) for done, last in zip(self._cached, observed, strict=True)]
            slots, views = [], []
            for number, (agent, count) in enumerate(zip(self._agents, self._cached, strict=True)):
                own = [(count - 1) % capacity]
                if settings.refreshed_views:
                    rng = stream("refresh", agent.seed, count - 1)
                    own += rng.integers(min(count, capacity), size=settings.refreshed_views).tolist()
                slots += [number * capacity + slot for slot in own for _ in range(kept)]
                views.append(draw_views(self._augmentation, ("views", agent.seed, count - 1), "view", len(own) * kept))
            stacks = self.replays.stacks(torch.cat([to_device(np.array(slots), device), self.replays.newest]))
            plain = np.tile(np.array([self._augmentation.shift] * 2 + [1], np.float32), (len(observed), 1))
            seed_torch(self._agents[0].seed, "views", self._cached[0])
            draws = to_device(np.concatenate([*views, plain]), device)
            features = self._encoder(in_views(stacks, self._augmentation, draws))
            self._newest[:, 0] = features[len(slots) :]
            places = {slot * kept + place % kept: place for place, slot in enumerate(slots)}  # the last duplicate wins
            chosen = features[: len(slots)]
            if len(places) < len(slots):
                chosen = features[to_device(np.array([*places.values()]), device)]
            self.cache.put(np.array([*places]), chosen)
