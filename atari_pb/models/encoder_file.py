"""The encoder file: a backbone's weights, how to build it, and how it was trained."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor, nn

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.shipped_encoders import shipped_encoder
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.authors_checkpoint import read_authors_backbone, unknown_network
from atari_pb.models.backbones import build_backbone
from atari_pb.models.checkpoint import unused_note
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.models.timm_network import TIMM_WEIGHTS, TimmNetwork
from atari_pb.specs.task import Observations
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.hashing import split_reference

FORMAT_VERSION = 2
_RECIPE = ("backbone", "observations", "arguments", "sizes")

Code = Path | str | nn.Module | Callable[..., nn.Module]
"""The source of a user's network: the function that builds it, that function's file, or an equivalent module."""


class Encoder(NamedTuple):
    """A network, and the header of its file."""

    network: nn.Module
    header: Header


def recipe_in(header: Header) -> Header:
    """Return the header's entries on how to build the network. Encoders trained from this file inherit them."""
    return {key: header[key] for key in _RECIPE if key in header}


def save_encoder(
    path: Path, weights: Mapping[str, Tensor], backbone: str, observations: Observations, **details: Any
) -> None:
    """Write an encoder file. `backbone` is a built-in name, `timm:<model>` or `function:<name>`."""
    header = {"backbone": backbone, "observations": observations.model_dump(), **details}
    save_tensors(path, "encoder", FORMAT_VERSION, weights, header)


def observations_of(header: Header) -> Observations:
    return Observations(**header["observations"]) if "observations" in header else DEFAULT_OBSERVATIONS


def read_encoder(path: Path) -> tuple[dict[str, Tensor], Header]:
    """The weights and the header of an encoder file, or of an authors' checkpoint."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(9)
        if start[:1] in (b"P", b"\x80") and start[8:] != b"{":  # a zip archive or a pickle, and not safetensors
            backbone, weights, unused = read_authors_backbone(path)
            return weights, {"backbone": backbone, "notes": unused_note(path, unused)}
        with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as stored:
            if "atari_pb" not in (stored.metadata() or {}):
                raise unknown_network(path, "is not an atari-pb encoder file")
    return load_tensors(path, "encoder", FORMAT_VERSION)


def new_network(path: Path, header: Header, code: Code | None) -> nn.Module:
    """The encoder's network, before its weights are loaded."""
    backbone, observations, arguments = header["backbone"], observations_of(header), header.get("arguments", {})
    kind, _, name = backbone.partition(":")
    if kind == "timm":
        return TimmNetwork(name, observations, **{key: arguments[key] for key in arguments if key not in TIMM_WEIGHTS})
    if kind == "function":
        if code is None:  # its source is in the file, but opening a file never runs code
            raise UserError(f"{path} was built by {name}() in your own code. Pass code=FILE, or the module itself.")
        if isinstance(code, nn.Module):
            return OwnNetwork(copy.deepcopy(code).cpu().float(), observations, type(code).__name__)
        if callable(code):
            return OwnNetwork.built_by(code, observations, arguments, name)
        return OwnNetwork.from_function(split_reference(str(code))[0], name, observations, arguments)
    if backbone not in BACKBONES:
        raise UserError(f"{path} holds a {backbone}, which this release does not know. Upgrade atari-pb.")
    return build_backbone(backbone, observations)


def with_weights(network: nn.Module, weights: Mapping[str, Tensor], path: Path) -> nn.Module:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        faults = " ".join(line.strip()[:300] for line in str(error).splitlines()[1:3])
        raise UserError(f"The weights in {path} do not fit its network: {faults}") from None
    return network.eval()


def load_encoder(path: Path | str, code: Code | None = None) -> nn.Module:
    """Load an encoder on the CPU, in eval mode. It maps float observations in [0, 1] to a feature map (N, C, H, W).

    `path` is an Atari-PB encoder file, a `.pth` checkpoint in the format of the paper's authors, or `"open:METHOD"` for
    an encoder of the open benchmark. Opening a file never runs code, so a user-supplied network also needs `code`: the
    function that built it, the file with that function, or a module of the same architecture.
    """
    weights, header = read_encoder(file := shipped_encoder(str(path)) or Path(path))
    with torch.random.fork_rng(devices=[]):
        return with_weights(new_network(file, header, code), weights, file)
