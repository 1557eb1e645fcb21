"""A timm model as a backbone."""

import math
import sys
from collections.abc import Collection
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
from atari_pb.models.adapters import Arguments, ForeignNetwork, as_feature_map, first_line, trying
from atari_pb.models.checkpoint import Checkpoint, parts_of, unused_note
from atari_pb.models.timm_weights import COUNTER, Loading
from atari_pb.specs.task import Observations
from atari_pb.specs.timm_arguments import may_change_layers

TIMM_WEIGHTS = ("pretrained", "checkpoint_path")
"""The arguments with which timm loads weights."""
_STAGES = ("features_only", "out_indices", "feature_cls")
_RGB, _PAPERS_SIDE, _SMALLEST_PATCH = 3, 6, 8
_USUAL_SIZE = 96  # benchmarks/image_sizes.py measures what other sizes give


def import_timm() -> Any:
    if find_spec("timm") is None:
        raise UserError("This needs timm. Install the package with its `timm` extra.")
    try:
        # With a CPU build of torch, PyPI's torchvision lacks two kernels and fails. timm needs neither, so stub them.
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
        # Only fixed-size models accept img_size, so set the size in the configuration, which timm passes to them.
        if (size := options.pop("img_size", None)) is not None:
            sides = (size, size) if isinstance(size, int) else size
            options["pretrained_cfg_overlay"] = {**options.get("pretrained_cfg_overlay", {}), "input_size": (3, *sides)}
        return timm.create_model(name, **options)
    except (RuntimeError, OSError, ValueError, TypeError, AssertionError, LookupError) as error:
        raise UserError(f"timm could not load {name}: {first_line(error)}") from None


def _without_weights(arguments: Arguments) -> dict[str, Any]:
    overlay = {key: value for key, value in arguments.get("pretrained_cfg_overlay", {}).items() if key != "file"}
    return {key: arguments[key] for key in arguments if key not in TIMM_WEIGHTS} | {"pretrained_cfg_overlay": overlay}


def _whole_keys(name: str, channels: int, arguments: Arguments) -> Collection[str]:
    """Return the state-dict keys of the full model, before `features_only` truncates it."""
    if not arguments.get("features_only"):
        return ()
    plain = {key: value for key, value in _without_weights(arguments).items() if key not in _STAGES}
    return _timm_model(name, channels, plain).state_dict().keys()


def _pretrained_model(name: str, channels: int, arguments: Arguments) -> Any:
    """Build a model with timm's pretrained weights, and check that they still fit it under these arguments."""
    with (loading := Loading({})).recording():
        model = _timm_model(name, channels, arguments)
    if loading.happened:  # JAX checkpoints load by another route
        loading.unused_keys(model, _whole_keys(name, channels, arguments), "timm's checkpoint", name)
    return model


def _model_from(file: Path, name: str, channels: int, arguments: Arguments) -> tuple[Any, str | None, list[str]]:
    """Return the loaded model, a note on which of several sets of weights was used, and the file's unused parts."""
    checkpoint, plain = Checkpoint(file), _without_weights(arguments)
    model = _timm_model(name, channels, plain)
    shapes = {key: weight.shape for key, weight in model.state_dict().items()}
    prefix, *others = checkpoint.prefixes(shapes)
    inner = tuple(other.removeprefix(prefix) for other in others if other.startswith(prefix))
    state = {key: tensor for key, tensor in checkpoint.under(prefix).items() if not key.startswith(inner)}
    for key in (key for key in shapes if key in state and key.endswith("weight") and "patch_size" not in arguments):
        # Refuse a kernel of another size, which timm would silently resize.
        if len(shapes[key]) == state[key].dim() == 4 and state[key].shape[2:] != shapes[key][2:]:
            raise UserError(
                f"{file} does not fit timm:{name}: its {key} is {tuple(state[key].shape)}, and the model's "
                f"{tuple(shapes[key])}. Give the name of the model that it was saved from."
            )
    with (loading := Loading(state)).recording():
        if all(key in state and state[key].shape == shapes[key] for key in shapes if not key.endswith(COUNTER)):
            model.load_state_dict(state)
        else:  # timm adapts the first layer and position embeddings to our frames, and maps other libraries' names
            # Without `source: None`, a hub would take precedence over the state dict.
            overlay = plain["pretrained_cfg_overlay"] | {"state_dict": state, "source": None}
            model = _timm_model(name, channels, plain | {"pretrained": True, "pretrained_cfg_overlay": overlay})
    unused = [prefix + key for key in loading.unused_keys(model, _whole_keys(name, channels, arguments), file, name)]
    unused += [
        key for key, tensor in checkpoint.tensors.items() if tensor.dim() and not key.startswith((prefix, *others))
    ]
    taken = f"{file} has several sets of weights. Those under `{prefix[:-1]}` were taken" if others else None
    return model, taken, parts_of(unused, prefix)


def _weights_file(arguments: Arguments) -> str | None:
    overlay = arguments.get("pretrained_cfg_overlay", {}) if arguments.get("pretrained") else {}
    return arguments.get("checkpoint_path") or overlay.get("file")


def _has_weights_for(file: Path, model: nn.Module) -> bool:
    """Whether the file has the model's first layer, with the same number of input channels."""
    shapes = {key: weight.shape for key, weight in model.state_dict().items()}
    first = next((key for key in shapes if len(shapes[key]) == 4), "")
    checkpoint = Checkpoint(file)
    states = map(checkpoint.under, checkpoint.prefixes(shapes))
    return any(first in state and state[first].shape[1:2] == shapes[first][1:2] for state in states)


def _takes_a_small_size(model: Any, arguments: Arguments) -> bool:
    trained = model.pretrained_cfg
    if trained.get("fixed_input_size") or "input_size" in arguments.get("pretrained_cfg_overlay", {}):
        return False
    return trained.get("min_input_size", (0,))[-1] <= _USUAL_SIZE < trained["input_size"][-1]


def resolved_arguments(name: str, observations: Observations, arguments: Arguments) -> Arguments:
    """Resolve the `frames` and `img_size` arguments to values that suit the model and its weights."""
    if auto := arguments.get("img_size") == "auto":
        arguments = {key: arguments[key] for key in arguments if key != "img_size"}
    plain = {key: arguments[key] for key in arguments if key not in (*TIMM_WEIGHTS, "frames")}
    model, given = _timm_model(name, observations.shape[0], plain), arguments.get("img_size")
    file, apart = _weights_file(arguments), "frames" in arguments
    if apart and file and observations.shape[0] != _RGB and _has_weights_for(Path(file), model):
        arguments, apart = {key: arguments[key] for key in arguments if key != "frames"}, False
    if apart and not (file or arguments.get("pretrained")) and "zero_init_last" in signature(type(model)).parameters:
        arguments = {"zero_init_last": False, **arguments}  # else only the shortcuts, which skip most pixels, work
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    if not isinstance(patch, tuple):
        small = auto and apart and _takes_a_small_size(model, arguments)
        return {**arguments, "img_size": _USUAL_SIZE} if small else arguments
    if given is not None:
        sides = (given, given) if isinstance(given, int) else given
    elif apart and hasattr(model, "set_input_size") and min(patch) >= _SMALLEST_PATCH:
        # A ViT's native size would give several times the paper's features per frame, with no more information.
        sides = [max(*observations.shape[1:], _PAPERS_SIDE * each) for each in patch]
    else:
        return arguments
    size = [each * math.ceil(side / each) for side, each in zip(sides, patch, strict=True)]
    if not apart and size != list(sides):
        raise UserError(f"timm:{name} would never see the screen's edge at img_size {given}. Give it {size[0]}.")
    return {**arguments, "img_size": size} if apart else arguments


class TimmNetwork(ForeignNetwork):
    """A timm model, with frames resized and normalised as in its training.

    With `frames="apart"`, each frame is one RGB image and the maps are concatenated. Otherwise frames are channels.
    """

    def __init__(self, name: str, observations: Observations, /, frames: str = "channels", **arguments: Any) -> None:
        super().__init__()
        self.apart = observations.stack if frames == "apart" else 0
        channels = _RGB if self.apart else observations.shape[0]
        self.weights_taken, unused = None, list[str]()
        if file := _weights_file(arguments):
            self.network, self.weights_taken, unused = _model_from(Path(file), name, channels, arguments)
        elif arguments.get("pretrained") and may_change_layers(arguments):
            self.network = _pretrained_model(name, channels, arguments)
        else:
            self.network = _timm_model(name, channels, arguments)
        trained = self.network.pretrained_cfg
        self.size = tuple(trained["input_size"][1:])
        self._mean, self._std = (
            nn.Buffer(torch.tensor(trained[key]).float().view(-1, 1, 1), persistent=False)
            if self.apart
            else sum(trained[key]) / len(trained[key])
            for key in ("mean", "std")
        )
        self.notes = [*filter(None, [self.weights_taken]), *unused_note(file, unused)]
        """Notes for the user on how the checkpoint was read."""
        if file and not {"mean", "std"} <= arguments.get("pretrained_cfg_overlay", {}).keys():
            self.notes.append(
                f"{file} is assumed to expect the mean {list(trained['mean'])} and the std {list(trained['std'])}, as "
                f"timm:{name} does. To change them, give the argument pretrained_cfg_overlay: {{mean: ..., std: ...}}"
            )
        self._stages, self._intermediate = bool(arguments.get("features_only")), False
        self.eval()
        with trying(f"timm:{name}", observations) as images:
            features = None if self._stages else self.network.forward_features(self._prepared(self.inputs(images)))
            oblong = isinstance(features, Tensor) and features.dim() == 3 and self.size[0] != self.size[1]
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
        images = images.expand(-1, _RGB, -1, -1) if self.apart else images
        return F.interpolate((images - self._mean) / self._std, self.size, mode="bilinear")

    def maps(self, images: Tensor) -> Tensor:
        images = self._prepared(images)
        if self._intermediate:
            return self.network.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)[-1]
        features = self.network(images)[-1] if self._stages else self.network.forward_features(images)
        if getattr(self.network, "output_fmt", "") == "NHWC":
            return features.permute(0, 3, 1, 2)
        return as_feature_map(features, getattr(self.network, "num_prefix_tokens", 0))
