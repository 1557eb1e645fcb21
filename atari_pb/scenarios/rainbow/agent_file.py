"""The file of a Rainbow agent that was trained end to end: the expert, or one that records data."""

from pathlib import Path
from typing import Any

from torch import nn

from atari_pb.models.backbones import BACKBONES, feature_shape
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.scenarios.evaluator import Policy
from atari_pb.scenarios.networks import ReturnHead, greedy
from atari_pb.specs.jobs import AgentSpec
from atari_pb.suites.atari.games import GAMES
from atari_pb.training.devices import Hardware

FORMAT_VERSION = 1


def save_agent(path: Path, backbone: nn.Module, head: nn.Module, **details: Any) -> None:
    weights = nn.ModuleDict({"backbone": backbone, "head": head}).state_dict()
    save_tensors(path, "agent", FORMAT_VERSION, weights, details)


def load_agent_policy(path: Path, hardware: Hardware) -> Policy:
    weights, header = load_tensors(path, "agent", FORMAT_VERSION)
    spec = AgentSpec.model_validate(header["settings"])
    backbone = BACKBONES[spec.model.backbone]()
    head = ReturnHead(feature_shape(backbone), spec.model, GAMES[spec.emulator.game].actions.count, spec.rainbow)
    hardware.to_device(nn.ModuleDict({"backbone": backbone, "head": head})).eval().load_state_dict(weights)
    return greedy(lambda images: head.values(backbone(images)), hardware)
