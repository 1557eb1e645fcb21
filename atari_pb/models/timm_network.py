"""A timm model as a backbone."""

import math
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.errors import UserError
from atari_pb.models.adapters import Arguments, as_feature_map, first_line, trying
from atari_pb.models.checkpoint import copies_in
from atari_pb.specs.task import Observations

TIMM_WEIGHTS = ("pretrained", "checkpoint_path")
"""The arguments with which timm loads weights."""
_RGB, _PAPERS_SIDE, _SMALLEST_PATCH = 3, 6, 8


def import_timm() -> Any:
    if find_spec("timm") is None:
        raise UserError("This needs timm. Install the package with its `timm` extra.")
    try:
        # PyPI's torchvision fails beside a CPU build of torch, for want of two kernels that timm never uses.
        if torch.version.cuda is None and "torchvision" not in sys.modules:
            with suppress(RuntimeError):
                import_module("torchvision.extension")
            for kernel in (kernel for kernel in ("nms", "qnms") if not hasattr(torch.ops.torchvision, kernel)):
                torch.library.define(f"torchvision::{kernel}", "(Tensor boxes, Tensor scores, float limit) -> Tensor")
        return import_module("timm")
    except (ImportError, RuntimeError, AttributeError, OSError) as error:
        raise UserError(
            f"timm cannot be imported: {first_line(error)}. Install torch and torchvision together, from one index."
        ) from None


def _timm_model(name: str, channels: int, arguments: Arguments) -> Any:
    timm, options = import_timm(), {"num_classes": 0, **arguments, "in_chans": channels}
    try:
        # Only the models with one fixed size take img_size, and timm gives it to those from their configuration.
        if (size := options.pop("img_size", None)) is not None:
            sides = (size, size) if isinstance(size, int) else size
            options["pretrained_cfg_overlay"] = {**options.get("pretrained_cfg_overlay", {}), "input_size": (3, *sides)}
        return timm.create_model(name, **options)
    except (RuntimeError, OSError, ValueError, TypeError, AssertionError, LookupError) as error:
        raise UserError(f"timm could not load {name}: {first_line(error)}") from None


def _timm_model_from(file: Path, name: str, channels: int, arguments: Arguments) -> tuple[Any, str | None]:
    """A model with the file's weights, and which were taken if it has several sets."""
    overlay = {key: value for key, value in arguments.get("pretrained_cfg_overlay", {}).items() if key != "file"}
    plain = {key: arguments[key] for key in arguments if key not in TIMM_WEIGHTS} | {"pretrained_cfg_overlay": overlay}
    untrained = _timm_model(name, channels, plain)
    shapes = {key: weight.shape for key, weight in untrained.state_dict().items()}
    copies = copies_in(file, shapes)
    prefix, state = next(iter(copies.items()), ("", {}))
    if state and all(state[key].shape == shapes[key] for key in shapes if key in state):
        model = _timm_model(name, channels, plain)
        model.load_state_dict(state, strict=False)
    else:  # timm fits the first layer and the positions to our frames, and translates other libraries' names
        source = {"state_dict": state} if state else {"file": str(file)}
        model = _timm_model(name, channels, plain | {"pretrained": True, "pretrained_cfg_overlay": overlay | source})
    return model, f"{file} has several sets of weights. Those under `{prefix[:-1]}` were taken" if len(
        copies
    ) > 1 else None


def _loaded_timm_model(file: Path, name: str, channels: int, arguments: Arguments) -> tuple[Any, str | None]:
    """timm passes over weights that it does not find. Those are the ones that come out otherwise a second time."""
    (model, taken), (again, _) = (_timm_model_from(file, name, channels, arguments) for _ in range(2))
    pairs = zip(model.named_parameters(), again.parameters(), strict=True)
    if drawn := [key for (key, one), other in pairs if not torch.allclose(one, other, 0, 0, equal_nan=True)]:
        more = f" and {len(drawn) - 3} more" if drawn[3:] else ""
        raise UserError(
            f"{file} has no weights that fit {', '.join(drawn[:3])}{more} of timm:{name}. Check the model's name."
        )
    return model, taken


def _weights_file(arguments: Arguments) -> str | None:
    overlay = arguments.get("pretrained_cfg_overlay", {}) if arguments.get("pretrained") else {}
    return arguments.get("checkpoint_path") or overlay.get("file")


def _has_weights_for(file: Path, model: nn.Module) -> bool:
    """Whether the file has the model's first layer, with as many channels."""
    shapes = {key: weight.shape for key, weight in model.state_dict().items()}
    first = next((key for key in shapes if len(shapes[key]) == 4), "")
    return any(
        first in state and state[first].shape[1] == shapes[first][1] for state in copies_in(file, shapes).values()
    )


def settled(name: str, observations: Observations, arguments: Arguments) -> Arguments:
    """The arguments with the way of taking frames, and a size, that suit the model and its weights."""
    plain = {key: arguments[key] for key in arguments if key not in (*TIMM_WEIGHTS, "frames")}
    model, given = _timm_model(name, observations.shape[0], plain), arguments.get("img_size")
    file, apart = _weights_file(arguments), "frames" in arguments
    if apart and file and observations.shape[0] != _RGB and _has_weights_for(Path(file), model):
        arguments, apart = {key: arguments[key] for key in arguments if key != "frames"}, False
    if apart and not (file or arguments.get("pretrained")) and "zero_init_last" in signature(type(model)).parameters:
        arguments = {"zero_init_last": False, **arguments}  # or only its shortcuts would work, which skip most pixels
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    if not isinstance(patch, tuple):
        return arguments
    if given is not None:
        sides = (given, given) if isinstance(given, int) else given
    elif apart and hasattr(model, "set_input_size") and min(patch) >= _SMALLEST_PATCH:
        # A ViT's own size would give several times the paper's features for each frame, and show no more.
        sides = [max(*observations.shape[1:], _PAPERS_SIDE * each) for each in patch]
    else:
        return arguments
    size = [each * math.ceil(side / each) for side, each in zip(sides, patch, strict=True)]
    if not apart and size != list(sides):
        raise UserError(f"timm:{name} would never see the screen's edge at img_size {given}. Give it {size[0]}.")
    return {**arguments, "img_size": size} if apart else arguments


class TimmNetwork(nn.Module):
    """A timm model, which gets frames resized and normalised as it was trained.

    With `frames="apart"` it sees each as an RGB image, and their maps are joined. Otherwise they are its channels.
    """

    def __init__(self, name: str, observations: Observations, /, frames: str = "channels", **arguments: Any) -> None:
        super().__init__()
        self._apart = observations.stack if frames == "apart" else 0
        channels = _RGB if self._apart else observations.shape[0]
        if file := _weights_file(arguments):
            self.network, self.weights_taken = _loaded_timm_model(Path(file), name, channels, arguments)
        else:
            self.network = _timm_model(name, channels, arguments)
        trained = self.network.pretrained_cfg
        self._size = tuple(trained["input_size"][1:])
        self._mean, self._std = (
            nn.Buffer(torch.tensor(trained[key]).float().view(-1, 1, 1), persistent=False)
            if self._apart
            else sum(trained[key]) / len(trained[key])
            for key in ("mean", "std")
        )
        self._stages, self._intermediate = bool(arguments.get("features_only")), False
        self.eval()
        with trying(f"timm:{name}", observations) as images:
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
        if self._apart:
            images = images.unflatten(1, (self._apart, -1)).flatten(0, 1).expand(-1, _RGB, -1, -1)
        return F.interpolate((images - self._mean) / self._std, self._size, mode="bilinear")

    def forward(self, images: Tensor) -> Tensor:
        maps = self._maps(self._prepared(images))
        return maps.unflatten(0, (-1, self._apart)).flatten(1, 2) if self._apart else maps

    def _maps(self, images: Tensor) -> Tensor:
        if self._intermediate:
            return self.network.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)[-1]
        features = self.network(images)[-1] if self._stages else self.network.forward_features(images)
        if getattr(self.network, "output_fmt", "") == "NHWC":
            return features.permute(0, 3, 1, 2)
        return as_feature_map(features, getattr(self.network, "num_prefix_tokens", 0))
