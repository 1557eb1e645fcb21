"""Adapting user-supplied networks to the backbone interface."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.specs.task import Observations
from atari_pb.user_code.loading import load_from_file, neighbours_importable

Arguments = Mapping[str, Any]
"""Keyword arguments for a user's function or for timm."""


def as_feature_map(output: Tensor, prefix_tokens: int | None = None) -> Tensor:
    """Reshape a vector to a 1 x 1 map, or tokens to a square map without the leading class and register tokens."""
    if output.dim() == 2:
        return output[:, :, None, None]
    if output.dim() == 3:
        side = math.isqrt(output.shape[1] - (prefix_tokens or 0))
        return output[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    return output


def first_line(error: Exception) -> str:
    """Return an error's first line. If it ends in a colon, add the next line, where torch lists mismatched keys."""
    return re.sub(r":\n\s*", ": ", str(error), count=1).partition("\n")[0][:400] or type(error).__name__


@contextmanager
def trying(place: str, observations: Observations, single_frames: bool = False) -> Iterator[Tensor]:
    """Yield two blank stacks or frames to test a network on, and turn its failure into a `UserError`."""
    channels, height, width = observations.shape
    channels //= observations.stack if single_frames else 1
    try:
        with torch.no_grad():
            yield torch.zeros(2, channels, height, width)
    except (RuntimeError, ValueError, AssertionError, TypeError) as error:
        what = "one frame, as `single_frames` asks" if single_frames else f"{observations.stack} frames as channels"
        raise UserError(
            f"{place} cannot take N x {channels} x {height} x {width}, which is {what}: {first_line(error)}"
        ) from None


def check_network(network: object, observations: Observations, place: str, single_frames: bool = False) -> None:
    """Check that the network is a module with a usable output. This puts it in eval mode."""
    if not isinstance(network, nn.Module):
        raise UserError(f"{place} returned {type(network).__name__}, and should return a torch.nn.Module.")
    try:
        with trying(place, observations, single_frames) as images:
            output = network.eval()(images)
    except UserError as error:
        if others := {each.dtype for each in network.parameters() if each.is_floating_point()} - {torch.float32}:
            raise UserError(
                f"{error} Its weights are {others.pop()} and frames are float32, so call .float()."
            ) from None
        raise
    if not isinstance(output, Tensor) or output.dim() not in (2, 3, 4) or len(output) != 2:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UserError(f"{place} gives {found} for 2 stacks; it should give (N, C, H, W), (N, T, C) or (N, C).")


class ForeignNetwork(nn.Module):
    """A network that is not built in. If it encodes frames separately, their maps are concatenated along channels."""

    apart = 0
    """The number of frames per stack that are encoded separately, or 0 if the network takes whole stacks."""

    def maps(self, images: Tensor) -> Tensor:
        """Return a feature map per frame if frames are encoded separately, or else per stack."""
        raise NotImplementedError

    def inputs(self, images: Tensor) -> Tensor:
        return images.unflatten(1, (self.apart, -1)).flatten(0, 1) if self.apart else images

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(self.inputs(images))
        return maps.unflatten(0, (-1, self.apart)).flatten(1, 2) if self.apart else maps


class OwnNetwork(ForeignNetwork):
    """A wrapper for the module that a user's function returns."""

    def __init__(self, network: Any, observations: Observations, place: str) -> None:
        super().__init__()
        self.apart = observations.stack if getattr(network, "single_frames", False) is True else 0
        check_network(network, observations, place, bool(self.apart))
        self.network = network
        self.eval()

    @classmethod
    def from_function(
        cls, file: Path, function: str, observations: Observations, arguments: Arguments | None = None
    ) -> Self:
        with neighbours_importable(file):
            return cls.built_by(load_from_file(file, function), observations, arguments or {}, f"{file}:{function}")

    @classmethod
    def built_by(
        cls, build: Callable[..., object], observations: Observations, arguments: Arguments, place: str
    ) -> Self:
        """Call `build`, passing the observation shape first if its first parameter would otherwise have no value."""
        try:
            signature = inspect.signature(build)
            first = list(signature.parameters.values())[:1]
            shape = [
                observations.shape
                for each in first
                if each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty and each.name not in arguments
            ]
            signature.bind(*shape, **arguments)
        except TypeError as error:
            raise UserError(f"{place} cannot be called with the arguments {dict(arguments)}: {error}.") from None
        return cls(build(*shape, **arguments), observations, place)

    def maps(self, images: Tensor) -> Tensor:
        return as_feature_map(self.network(images))
