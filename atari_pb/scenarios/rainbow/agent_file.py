"""Training, saving and loading an end-to-end Rainbow agent: the expert, or an agent that records data."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from atari_pb.models.backbones import feature_shape, seeded_backbone
from atari_pb.models.encoder_file import Code, Encoder, new_network, recipe_in
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.rainbow import AgentSpec, RainbowSpec
from atari_pb.scenarios.rainbow.head import ReturnHead
from atari_pb.scenarios.rainbow.recorder import Recorder
from atari_pb.scenarios.rainbow.trainer import RainbowTrainer
from atari_pb.seeding import derive_seed
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.suites import TASKS, make_env, suite_of
from atari_pb.training.devices import Hardware
from atari_pb.training.workspace import Workspace

FORMAT_VERSION = 2


def train_agent(spec: AgentSpec, path: Path, workspace: Workspace, start: Encoder | None = None) -> None:
    """Train and save an agent, recording transitions into a folder named after `path`. `start` is a user's backbone."""
    game, seed = spec.emulator.game, derive_seed(spec.role, spec.emulator.game, spec.emulator.mode, spec.run)
    shared = {name: getattr(spec, name) for name in ("emulator", "model", "augmentation")}
    run = RainbowSpec(
        **shared, training=spec.rainbow, frozen=False, encoder="", seed=spec.run, play=Play(episodes=1, epsilon=0)
    )
    provenance = suite_of(game).provenance(game, workspace.roms)
    recorder = Recorder(path, game, spec.log_from, spec.rows, {"kind": spec.role, **provenance})
    resume = workspace.resume(spec, [start.header] if start else [])
    with torch.random.fork_rng(devices=[]):
        backbone = start.network if start else seeded_backbone(spec.model.backbone, TASKS[game].observations, seed)
        trainer = RainbowTrainer(run, backbone, workspace, seed, recorder)
        curve = train(trainer, resume, workspace.tensorboard)
    weights = nn.ModuleDict(dict(zip(("backbone", "head"), trainer.networks(), strict=True))).state_dict()
    details = {"settings": spec.model_dump(mode="json"), "curve": curve, **provenance, **workspace.hardware.describe()}
    save_tensors(path, "agent", FORMAT_VERSION, weights, details | (recipe_in(start.header) if start else {}))


def load_agent_policy(
    path: Path, hardware: Hardware, emulator: EmulatorSpec | None = None, code: Code | None = None
) -> NetworkPolicy:
    """Load a saved agent's policy, with the actions that `emulator` allows (by default, the training emulator)."""
    weights, header = load_tensors(path, "agent", FORMAT_VERSION)
    spec = AgentSpec.model_validate(header["settings"])
    observations = TASKS[spec.emulator.game].observations
    actions: Any = make_env(emulator or spec.emulator).action_space
    with torch.random.fork_rng(devices=[]):
        header = {"backbone": spec.model.backbone, "observations": dict(observations)} | header
        backbone = new_network(path, header, code)
        head = ReturnHead(feature_shape(backbone, observations), spec.model, actions, spec.rainbow)
    nn.ModuleDict({"backbone": backbone, "head": head}).load_state_dict(weights)
    return NetworkPolicy(backbone, head, observations, hardware, 0)
