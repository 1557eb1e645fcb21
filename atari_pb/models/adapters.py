"""Making other people's networks look like a backbone."""

import math
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.errors import UserError
from atari_pb.models.user_code import load_from_file, neighbours_importable
from atari_pb.specs.task import Observations


def as_feature_map(output: Tensor, prefix_tokens: int | None = None) -> Tensor:
    """A vector becomes a 1 x 1 map. Tokens become a square, less the class and register tokens before them."""
    if output.dim() == 2:
        return output[:, :, None, None]
    if output.dim() == 3:
        side = math.isqrt(output.shape[1] - (prefix_tokens or 0))
        return output[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    return output


def check_network(network: object, observations: Observations, place: str) -> None:
    """Puts it in eval mode."""
    if not isinstance(network, nn.Module):
        raise UserError(f"{place} returned {type(network).__name__}, and should return a torch.nn.Module.")
    try:
        with torch.no_grad():
            output = network.eval()(torch.zeros(2, *observations.shape))
    except (RuntimeError, ValueError, AssertionError, TypeError) as error:
        raise UserError(
            f"{place} cannot take N x {observations}, which is {observations.stack} frames as channels: "
            f"{str(error).splitlines()[0]}"
        ) from None
    if not isinstance(output, Tensor) or output.dim() not in (2, 3, 4) or len(output) != 2:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UserError(f"{place} gives {found} for 2 stacks; it should give (N, C, H, W), (N, T, C) or (N, C).")


class OwnNetwork(nn.Module):
    """Whatever a user's function returns."""

    def __init__(self, network: Any, observations: Observations, place: str) -> None:
        super().__init__()
        check_network(network, observations, place)
        self.network = network

    @classmethod
    def from_function(cls, file: Path, function: str, observations: Observations) -> Self:
        with neighbours_importable(file):
            return cls(load_from_file(file, function)(), observations, f"{file}:{function}")

    def forward(self, images: Tensor) -> Tensor:
        return as_feature_map(self.network(images))


class TimmNetwork(nn.Module):
    """A timm model that takes a stack's frames as channels, resized and normalised as it was trained."""

    def __init__(self, name: str, observations: Observations, pretrained: bool) -> None:
        super().__init__()
        try:
            import timm
        except ImportError:
            raise UserError("A timm encoder needs timm. Install the package with its `timm` extra.") from None
        try:
            self.network: Any = timm.create_model(
                name, pretrained=pretrained, in_chans=observations.shape[0], num_classes=0
            )
        except (RuntimeError, OSError, ValueError) as error:
            raise UserError(f"timm could not load {name}: {str(error).splitlines()[0]}") from None
        trained: Any = self.network.pretrained_cfg
        self._size = tuple(trained["input_size"][1:])
        self._mean, self._std = (sum(trained[key]) / len(trained[key]) for key in ("mean", "std"))

    def forward(self, images: Tensor) -> Tensor:
        images = F.interpolate((images - self._mean) / self._std, self._size, mode="bilinear")
        features = self.network.forward_features(images)
        if getattr(self.network, "output_fmt", "") == "NHWC":
            return features.permute(0, 3, 1, 2)
        return as_feature_map(features, getattr(self.network, "num_prefix_tokens", 0))
