"""The file of a run's policy: the head, and also the backbone if the run trained the backbone."""

import copy
from pathlib import Path
from typing import TypedDict

import torch
from torch import nn

from atari_pb.models.backbones import feature_shape
from atari_pb.models.behaviour import check_fingerprint, fingerprint
from atari_pb.models.encoder_file import with_weights
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.networks import Head, NetworkPolicy
from atari_pb.scenarios.offline_bc.finetuner import FineTunerHead
from atari_pb.specs.jobs import RunSpec, misnamed
from atari_pb.specs.task import Observations
from atari_pb.suites import TASKS, make_env
from atari_pb.training.devices import Hardware

FORMAT_VERSION = 2


class Sizes(TypedDict):
    parameters: int
    input: list[int]
    """The input shape of the backbone's first convolution, after any resizing inside the backbone."""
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
    if spec.finetuner:
        with torch.random.fork_rng(devices=[]):
            whole = copy.deepcopy(nn.Sequential(policy.backbone, policy.head)).cpu()
            header["fingerprint"] = fingerprint(whole, policy.observations)
    save_tensors(path, "policy", FORMAT_VERSION, _kept(spec, policy.backbone, policy.head).state_dict(), header)


def read_policy(
    path: Path, spec: RunSpec, backbone: nn.Module, hardware: Hardware, finetuner: Path | type | None = None
) -> NetworkPolicy:
    """Load a policy onto the run's encoder, `backbone`. `finetuner` is the fine-tuning method's file or class."""
    weights, header = load_tensors(path, "policy", FORMAT_VERSION)
    if not spec.made(header["settings"]):
        raise misnamed(path)
    observations = TASKS[spec.emulator.game].observations
    with torch.random.fork_rng(devices=[]):
        head = FineTunerHead(spec, backbone, finetuner) if spec.finetuner else new_head(spec, backbone)
        backbone = head.without_backbone() if isinstance(head, FineTunerHead) else backbone
        with_weights(_kept(spec, backbone, head), weights, path)
        check_fingerprint(nn.Sequential(backbone, head), header | {"observations": dict(observations)}, path, finetuner)
    return NetworkPolicy(backbone, head, observations, hardware, header["seed"])


def sizes(backbone: nn.Module, head: Head, observations: Observations) -> Sizes:
    taken: list[list[int]] = []
    convolutions = (layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d))
    hooks = [each.register_forward_pre_hook(lambda _, x: taken.append(list(x[0].shape[1:]))) for each in convolutions]
    features = feature_shape(backbone, observations)
    for hook in hooks:
        hook.remove()
    parts = set(backbone.parameters()), set(head.parameters()) - set(backbone.parameters())
    backbone_count, head_count = (sum(weight.numel() for weight in part) for part in parts)
    input_shape = taken[0] if taken else list(observations.shape)
    return Sizes(parameters=backbone_count, input=input_shape, features=list(features), head_parameters=head_count)
