"""The demonstrator of open data: PPO on the console's RAM, with its weights saved at each checkpoint."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.models.torch_seed import seed_torch
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.networks import sample
from atari_pb.scenarios.open_data import CHECKPOINTS, LogSpec, PlayerSpec
from atari_pb.scenarios.ppo import PPOSpec
from atari_pb.scenarios.ppo.agent import ActorCritic, PPOAgent, Rollout
from atari_pb.scenarios.ppo.trainer import PPOTrainer
from atari_pb.seeding import stream
from atari_pb.specs.jobs import EmulatorSpec, check_name_fits
from atari_pb.specs.protocol import Augmentation, Model, Play
from atari_pb.specs.task import RAM
from atari_pb.suites import make_env, suite_of
from atari_pb.suites.base import Env
from atari_pb.training.metrics import Metrics
from atari_pb.training.resume import State, copy_into
from atari_pb.training.workspace import Workspace

FORMAT_VERSION = 2
_LARGEST_CHANGE, _LEAST_VARIANCE, _MOST_DEVIATIONS = 16, 0.05, 5


class RamNetwork(nn.Module):
    """One layer on the RAM's bytes and their changes in the last step, standardised by running statistics."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.zeros(()))
        self.mean, self.square, self.scale = (nn.Buffer(torch.zeros(2 * RAM.width)) for _ in range(3))
        self.layers = nn.Sequential(nn.Linear(2 * RAM.width, width), nn.LayerNorm(width), nn.ReLU())

    @staticmethod
    def _inputs(stacks: Tensor) -> Tensor:
        before, now = stacks.byte().flatten(2).unbind(1)
        change = (now - before).view(torch.int8)  # so that a counter which wraps still moves by one
        return torch.cat([now.float(), change.clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE).float()], 1)

    def forward(self, stacks: Tensor) -> Tensor:
        standard = self._inputs(stacks).sub_(self.mean).mul_(self.scale).clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return self.layers(standard)[..., None, None]

    @torch.no_grad()
    def add(self, stacks: Tensor) -> None:
        inputs, share = self._inputs(stacks), 1 / self.count.add_(1)
        self.mean.lerp_(inputs.mean(0), share)
        self.square.lerp_(inputs.square().mean(0), share)
        self.scale.copy_((self.square - self.mean**2).clamp(min=_LEAST_VARIANCE).rsqrt())


class RamAgent(PPOAgent):
    observations = RAM
    backbone: RamNetwork

    def _encode(self, stacks: Tensor) -> Tensor:
        return self.backbone(stacks)

    def update(self, rollout: Rollout, step: int) -> None:
        super().update(rollout, step)
        self.backbone.add(rollout.inputs)  # after the update, so that PPO's probability ratios start at 1


def _model(spec: PlayerSpec) -> Model:
    """Return the demonstrator's model settings, which are used only to build the head."""
    return Model(backbone="own:ram", arguments={}, neck="flat", hidden=spec.width, latent=spec.width, head_std=1)


class PlayerTrainer(PPOTrainer):
    agent_class = RamAgent

    @staticmethod
    def make_env(spec: EmulatorSpec, roms: Path | None = None) -> Env:
        return suite_of(spec.game).make_ram_env(spec, roms)

    def __init__(self, spec: PlayerSpec, workspace: Workspace) -> None:
        run = PPOSpec(
            emulator=spec.emulator,
            training=spec.ppo,
            model=_model(spec),
            seed=spec.seed,
            frozen=False,
            encoder="",
            augmentation=Augmentation(shift=0, intensity=0),
            play=Play(episodes=1, epsilon=0),
        )
        seed_torch("player", spec.seed)
        super().__init__(run, RamNetwork(spec.width), workspace)
        *_, last_weight, _ = self.agent.head.parameters()
        last_weight.data *= 0.01  # start close to a uniform random policy
        self._live = nn.Sequential(*self.networks()).state_dict()
        self.checkpoints = {name: torch.stack([each] * (CHECKPOINTS + 1)) for name, each in self._live.items()}

    def step(self) -> Metrics:
        passed = self.done * CHECKPOINTS // self.steps
        metrics = super().step()
        for number in range(passed + 1, self.done * CHECKPOINTS // self.steps + 1):
            copy_into({name: each[number] for name, each in self.checkpoints.items()}, self._live)
        return metrics

    def state(self) -> State:
        tensors, values = super().state()
        return State(tensors | self.checkpoints, values)

    def restore(self, state: State) -> None:
        super().restore(state)
        copy_into(self.checkpoints, state.tensors)


def train_player(spec: PlayerSpec, path: Path, workspace: Workspace) -> None:
    resume, game = workspace.resume(spec), spec.emulator.game
    with torch.random.fork_rng(devices=[]):
        trainer = PlayerTrainer(spec, workspace)
        curve = train(trainer, resume, workspace.tensorboard)
    details = {"settings": spec.model_dump(mode="json"), "curve": curve}
    engine = suite_of(game).provenance(game, workspace.roms)
    save_tensors(path, "player", FORMAT_VERSION, trainer.checkpoints, details | engine)


class Player:
    """One checkpoint of the demonstrator, as the `Act` function that `log_actions` takes."""

    def __init__(self, path: Path, log: LogSpec) -> None:
        weights, header = load_tensors(path, "player", FORMAT_VERSION)
        check_name_fits(path, header["settings"], [PlayerSpec])
        spec, checkpoint = PlayerSpec.model_validate(header["settings"]), log.checkpoint
        actions: Any = make_env(log.emulator).action_space
        with torch.random.fork_rng(devices=[]):
            head = ActorCritic((spec.width, 1, 1), _model(spec), actions)
            self._network = nn.Sequential(RamNetwork(spec.width), head)
        number = CHECKPOINTS if checkpoint == "last" else min(checkpoint, CHECKPOINTS)
        self._network.load_state_dict({name: each[number] for name, each in weights.items()})
        self._suite, self._temperature = suite_of(log.emulator.game), log.temperature
        self._rng = stream("open", log.emulator.game, log.emulator.mode, log.run, checkpoint, "actions")
        self._stack = np.zeros((1, *RAM.shape), np.uint8)

    @torch.inference_mode()
    def __call__(self, env: Env, first: bool) -> int:
        ram, (before, now) = self._suite.read_ram(env), self._stack[0]
        before[:] = ram if first else now
        now[:] = ram
        log_probs, _ = self._network(torch.from_numpy(self._stack))
        return int(sample(log_probs.numpy() / self._temperature, self._rng)[0])
