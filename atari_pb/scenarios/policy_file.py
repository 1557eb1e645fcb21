"""The policy that a run keeps: its head, and its backbone if the run trained that."""

from pathlib import Path
from typing import TypedDict

import torch
from torch import nn

from atari_pb.models.backbones import feature_shape
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.networks import Head, NetworkPolicy
from atari_pb.specs.jobs import RunSpec, misnamed
from atari_pb.specs.task import Observations
from atari_pb.suites import TASKS, make_env
from atari_pb.training.devices import Hardware

FORMAT_VERSION = 2


class Sizes(TypedDict):
    parameters: int
    input: list[int]
    """What the backbone's first convolution takes, after any resizing of its own."""
    features: list[int]
    head_parameters: int


def _kept(spec: RunSpec, backbone: nn.Module, head: Head) -> nn.Module:
    kept = nn.ModuleDict({"head": head} | ({"backbone": backbone} if spec.trains_backbone else {}))
    if spec.control == "centred":
        *_, kept["centring"] = backbone.children()
    return kept


def new_head(spec: RunSpec, backbone: nn.Module) -> Head:
    shape = feature_shape(backbone, TASKS[spec.emulator.game].observations)
    with torch.random.fork_rng(devices=[]):
        return SCENARIOS[spec.step].head(spec, shape, make_env(spec.emulator).action_space)


def save_policy(path: Path, spec: RunSpec, policy: NetworkPolicy) -> None:
    header = {"settings": spec.model_dump(mode="json"), "seed": policy.seed}
    save_tensors(path, "policy", FORMAT_VERSION, _kept(spec, policy.backbone, policy.head).state_dict(), header)


def read_policy(path: Path, spec: RunSpec, backbone: nn.Module, hardware: Hardware) -> NetworkPolicy:
    """`backbone` is the run's encoder."""
    weights, header = load_tensors(path, "policy", FORMAT_VERSION)
    if not spec.made(header["settings"]):
        raise misnamed(path)
    head = new_head(spec, backbone)
    _kept(spec, backbone, head).load_state_dict(weights)
    return NetworkPolicy(backbone, head, TASKS[spec.emulator.game].observations, hardware, header["seed"])


def sizes(backbone: nn.Module, head: Head, observations: Observations) -> Sizes:
    taken: list[list[int]] = []
    convolutions = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: taken.append(list(inputs[0].shape[1:])))
        for layer in convolutions
    ]
    features = feature_shape(backbone, observations)
    for hook in hooks:
        hook.remove()
    backbone_count, head_count = (sum(weight.numel() for weight in part.parameters()) for part in (backbone, head))
    return Sizes(
        parameters=backbone_count,
        input=[*taken, list(observations.shape)][0],
        features=list(features),
        head_parameters=head_count,
    )
