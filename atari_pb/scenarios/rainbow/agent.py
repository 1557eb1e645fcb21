"""The state of one Rainbow run: its networks, optimiser, replay buffer and exploration."""

import copy

from gymnasium.spaces import Discrete
from torch import Tensor, nn

from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios.feature_cache import check_cache_size
from atari_pb.scenarios.networks import allowed_actions
from atari_pb.scenarios.rainbow import RainbowSpec
from atari_pb.scenarios.rainbow.head import ReturnHead
from atari_pb.scenarios.rainbow.replay import Replay
from atari_pb.seeding import stream
from atari_pb.suites import TASKS
from atari_pb.training.frozen import freeze, to_train
from atari_pb.training.optimiser import Optimiser, interpolate
from atari_pb.training.resume import copy_into, flatten
from atari_pb.training.workspace import Workspace


class RainbowAgent:
    """One Rainbow agent. Random draws depend only on `seed` and a counter, so no random state is saved."""

    def __init__(
        self, spec: RainbowSpec, backbone: nn.Module, actions: Discrete, seed: int, workspace: Workspace
    ) -> None:
        settings, frozen, hardware = spec.training, spec.frozen, workspace.hardware
        self.spec, self.workspace, self.actions, self.seed = spec, workspace, allowed_actions(actions), seed
        observations = TASKS[spec.emulator.game].observations
        capacity = min(settings.replay_size, 2 * settings.steps) + observations.stack
        self.shape = feature_shape(backbone, observations)
        self.backbone = self.target_backbone = backbone
        self.encoder = freeze(backbone, observations, hardware, 4 * settings.batch_size) if frozen else None
        if frozen:
            check_cache_size(backbone, capacity * settings.kept_views, self.shape, hardware.compute)
        else:
            to_train(backbone, observations, hardware, settings.batch_size).train()
            self.target_backbone = copy.deepcopy(backbone).requires_grad_(False).eval()
            hardware.compile(backbone)
        seed_torch("rainbow", seed)
        self.head = hardware.to_device(ReturnHead(self.shape, spec.model, actions, settings))
        self.target_head = copy.deepcopy(self.head).requires_grad_(False)
        self._online = nn.ModuleList([self.head] if frozen else [self.head, backbone])
        self._target = nn.ModuleList([self.target_head] if frozen else [self.target_head, self.target_backbone])
        self.optimiser = Optimiser([{"params": self._online.parameters()}], settings, hardware)
        self.replay = Replay(capacity, observations, settings.n_step, settings.gamma)

    def epsilon(self, step: int) -> float:
        settings = self.spec.training
        return interpolate(settings.epsilon, (step - settings.epsilon_from) / settings.epsilon_steps)

    def explores(self, step: int) -> int | None:
        """Return this step's exploratory action, or None if the agent acts greedily."""
        rng = stream("explore", self.seed, step)
        return self.actions[rng.integers(len(self.actions))] if rng.random() < self.epsilon(step) else None

    def _weights(self) -> dict[str, Tensor]:
        return flatten(
            online=self._online.state_dict(), target=self._target.state_dict(), optimiser=self.optimiser.state_dict()
        )

    def state(self) -> dict[str, Tensor]:
        return self._weights() | flatten(replay=self.replay.state())

    def restore(self, saved: dict[str, Tensor]) -> None:
        copy_into(self._weights(), saved)
        self.replay.restore({name: saved[f"replay.{name}"] for name in self.replay.state()})
