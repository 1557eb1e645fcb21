"""Telling whether a user's function still builds the network that an encoder file was made from."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.files import Header, package_versions
from atari_pb.models.encoder_file import new_network, observations_of, with_weights
from atari_pb.models.torch_seed import seed_torch
from atari_pb.seeding import stream
from atari_pb.specs.task import Observations


@torch.no_grad()
def fingerprint(network: nn.Module, observations: Observations) -> list[float]:
    """A few projections of its output for a fixed input. They cover what its `state_dict` leaves out."""
    rng = stream("fingerprint")
    seed_torch("fingerprint")
    output = network(torch.from_numpy(rng.random((1, *observations.shape), np.float32))).flatten().double().numpy()
    return [float(output @ rng.standard_normal(len(output))) for _ in range(8)]


def seeded_network(path: Path, header: Header, code: Path | None) -> nn.Module:
    seed_torch("foreign encoder")
    return new_network(path, header, code)


def _same(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> bool:
    return one.keys() == other.keys() and all(
        one[name].shape == other[name].shape
        and torch.allclose(one[name].double(), other[name].double(), atol=1e-6, equal_nan=True)
        for name in one
    )


def checked_network(path: Path, header: Header, weights: Mapping[str, Tensor], code: Path | None) -> nn.Module:
    network = seeded_network(path, header, code)
    if not header["backbone"].startswith("function:"):
        return with_weights(network, weights, path)
    # Weights that a function draws anew each time, or under another torch, are no change: the stored ones count.
    comparable, built = header["versions"].get("torch") == package_versions()["torch"], network.state_dict()
    if comparable and not _same(built, weights) and _same(built, seeded_network(path, header, code).state_dict()):
        raise UserError(
            f"{code} now gives other weights than {path} was made from, so something that it loads has changed. "
            "Put that back, or give the function another name to score the new weights."
        )
    network = with_weights(network, weights, path)
    known = header.get("fingerprint")
    if known and not np.allclose(fingerprint(network, observations_of(header)), known, 0, 1e-3 * np.abs(known).max()):
        raise UserError(
            f"{code} gives other features than when {path} was made, though its weights are the same. "
            "Make every tensor that it draws or loads a parameter or a buffer."
        )
    return network
