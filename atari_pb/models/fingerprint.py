"""Telling whether a user's function, or timm, still builds the network that an encoder file was made from."""

import copy
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.backbones import device_of, evaluating
from atari_pb.models.encoder_file import (
    new_network,
    observations_of,
    recipe_in,
    save_encoder,
    with_weights,
)
from atari_pb.models.torch_seed import seed_torch
from atari_pb.seeding import stream
from atari_pb.specs.task import Observations


@torch.no_grad()
def fingerprint(network: nn.Module, observations: Observations) -> list[float]:
    """A few projections of its output for a fixed input. They cover what its `state_dict` leaves out."""
    rng = stream("fingerprint")
    seed_torch("fingerprint")
    with evaluating(network):
        output = network.forward(torch.from_numpy(rng.random((1, *observations.shape), np.float32)))
    output = output.flatten().double().numpy()
    return [float(output @ rng.standard_normal(len(output))) for _ in range(8)]


def save_network(path: Path, network: nn.Module, recipe: Header, **details: object) -> None:
    """Save the network as an encoder file. `recipe` may be the whole header of the encoder that it started as."""
    rest, observations = recipe_in(recipe), observations_of(recipe)
    backbone, _ = rest.pop("backbone"), rest.pop("observations", None)
    if backbone not in BACKBONES:
        on_cpu = network if device_of(network).type == "cpu" else copy.deepcopy(network).cpu()
        with torch.random.fork_rng(devices=[]):
            details["fingerprint"] = fingerprint(on_cpu, observations)
    save_encoder(path, network.state_dict(), backbone, observations, **rest, **details)


def seed_import(seed: int | None) -> None:
    """A backbone to train has a seed. An encoder to score has none."""
    seed_torch(*(["foreign encoder"] if seed is None else ["initial weights", seed]))


def check_fingerprint(network: nn.Module, header: Header, path: Path, code: Path | None) -> None:
    known = header.get("fingerprint")
    if known and not np.allclose(fingerprint(network, observations_of(header)), known, 0, 1e-3 * np.abs(known).max()):
        raise UserError(
            f"{code or header['backbone']} gives other features than when {path} was made, with the same weights. "
            "Keep its code as it was, and make every tensor that it draws or loads a parameter or a buffer."
        )


def checked_network(path: Path, header: Header, weights: Mapping[str, Tensor], code: Path | None) -> nn.Module:
    seed_import(header["settings"].get("seed"))
    network = with_weights(new_network(path, header, code), weights, path)
    check_fingerprint(network, header, path, code)
    return network
