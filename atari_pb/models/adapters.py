"""Making other people's networks look like a backbone."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.errors import UserError
from atari_pb.specs.task import Observations
from atari_pb.user_code.loading import load_from_file, neighbours_importable

Arguments = Mapping[str, Any]
"""Whatever a user's function, or timm, takes by keyword."""
TIMM_WEIGHTS = ("pretrained", "checkpoint_path")
"""The arguments with which timm loads weights."""


def as_feature_map(output: Tensor, prefix_tokens: int | None = None) -> Tensor:
    """A vector becomes a 1 x 1 map. Tokens become a square, less the class and register tokens before them."""
    if output.dim() == 2:
        return output[:, :, None, None]
    if output.dim() == 3:
        side = math.isqrt(output.shape[1] - (prefix_tokens or 0))
        return output[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
    return output


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


@contextmanager
def _trying(place: str, observations: Observations) -> Iterator[Tensor]:
    """Yields two stacks to try a network on."""
    try:
        with torch.no_grad():
            yield torch.zeros(2, *observations.shape)
    except (RuntimeError, ValueError, AssertionError, TypeError) as error:
        raise UserError(
            f"{place} cannot take N x {observations}, which is {observations.stack} frames as channels: "
            f"{_first_line(error)}"
        ) from None


def check_network(network: object, observations: Observations, place: str) -> None:
    """Check that the network is a module with a usable output. This puts it in eval mode."""
    if not isinstance(network, nn.Module):
        raise UserError(f"{place} returned {type(network).__name__}, and should return a torch.nn.Module.")
    with _trying(place, observations) as images:
        output = network.eval()(images)
    if not isinstance(output, Tensor) or output.dim() not in (2, 3, 4) or len(output) != 2:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UserError(f"{place} gives {found} for 2 stacks; it should give (N, C, H, W), (N, T, C) or (N, C).")


class OwnNetwork(nn.Module):
    """Whatever a user's function returns."""

    def __init__(self, network: Any, observations: Observations, place: str) -> None:
        super().__init__()
        check_network(network, observations, place)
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
        """A first parameter that has neither a default nor an argument takes the observation's shape."""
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

    def forward(self, images: Tensor) -> Tensor:
        return as_feature_map(self.network(images))


def _timm_model(name: str, channels: int, arguments: Arguments) -> Any:
    try:
        import timm
    except ImportError:
        raise UserError(f"timm:{name} needs timm. Install the package with its `timm` extra.") from None
    options = {"num_classes": 0, **arguments, "in_chans": channels}
    try:
        # Only the models with one fixed size take img_size, and timm gives it to those from their configuration.
        if (size := options.pop("img_size", None)) is not None:
            sides = (size, size) if isinstance(size, int) else size
            options["pretrained_cfg_overlay"] = {**options.get("pretrained_cfg_overlay", {}), "input_size": (3, *sides)}
        return timm.create_model(name, **options)
    except (RuntimeError, OSError, ValueError, TypeError, AssertionError, LookupError) as error:
        raise UserError(f"timm could not load {name}: {_first_line(error)}") from None


class TimmNetwork(nn.Module):
    """A timm model that takes a stack's frames as channels, resized and normalised as it was trained."""

    def __init__(self, name: str, observations: Observations, /, **arguments: Any) -> None:
        super().__init__()
        self.network = _timm_model(name, observations.shape[0], arguments)
        trained = self.network.pretrained_cfg
        self._size = tuple(trained["input_size"][1:])
        self._mean, self._std = (sum(trained[key]) / len(trained[key]) for key in ("mean", "std"))
        self._stages, self._intermediate = bool(arguments.get("features_only")), False
        self.eval()
        with _trying(f"timm:{name}", observations) as images:
            features = None if self._stages else self.network.forward_features(self._prepared(images))
            oblong = isinstance(features, Tensor) and features.dim() == 3 and self._size[0] != self._size[1]
            # Some families end in several branches, or in their class token alone.
            if not self._stages and (oblong or not self._is_spatial(features)):
                self._intermediate = hasattr(self.network, "forward_intermediates")
            if oblong and not self._intermediate:
                raise UserError(f"timm:{name} does not say how its tokens lie in the frame. Give it a square img_size.")
            if self._intermediate or self._stages:
                self(images)

    @staticmethod
    def _is_spatial(features: object) -> bool:
        return isinstance(features, Tensor) and as_feature_map(features).shape[2:] != (1, 1)

    def _prepared(self, images: Tensor) -> Tensor:
        return F.interpolate((images - self._mean) / self._std, self._size, mode="bilinear")

    def forward(self, images: Tensor) -> Tensor:
        images = self._prepared(images)
        if self._intermediate:
            return self.network.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)[-1]
        features = self.network(images)[-1] if self._stages else self.network.forward_features(images)
        if getattr(self.network, "output_fmt", "") == "NHWC":
            return features.permute(0, 3, 1, 2)
        return as_feature_map(features, getattr(self.network, "num_prefix_tokens", 0))
