"""Timing whether a backbone is faster channels-last or in bf16, which depends on the layers and the device."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from atari_pb.models.backbones import Layers, evaluating
from atari_pb.progress import log
from atari_pb.specs.task import Observations
from atari_pb.suites.atari.trial import trial_images

_ROUNDS, _PASSES = 4, 3
_CLEAR_GAIN, _BF16_GAIN = 1.03, 1.3
_BF16_ERROR = 0.1  # as a share of how much the features differ between stacks


def lay_out(module: nn.Module, channels_last: bool) -> None:
    """Set the memory format of the convolutions' weights, which decides the format that they compute in."""
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            # A 1x1 kernel counts as contiguous in both formats, so use `to`: `contiguous` would do nothing.
            layer.weight.data = layer.weight.data.to(memory_format=memory_format)


def takes_channels_last(backbone: nn.Module) -> bool:
    """Whether the first convolution is channels-last. If so, convert images as uint8: several times faster."""
    first = next((layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d)), None)
    return isinstance(backbone, Layers) and first is not None and not first.weight.is_contiguous()


def _seconds(network: nn.Module, images: Tensor, autocast: Callable[[], AbstractContextManager[Any]]) -> float:
    torch.cuda.synchronize(images.device)
    started = time.perf_counter()
    for _ in range(_PASSES):
        with autocast():
            features = network(images)
        if features.requires_grad:
            features.backward(torch.ones_like(features))
    torch.cuda.synchronize(images.device)
    return (time.perf_counter() - started) / _PASSES


def channels_last_is_faster(
    backbone: nn.Module, images: Tensor, learning: bool, autocast: Callable[[], AbstractContextManager[Any]]
) -> bool:
    """Time both formats alternately. Taking the best round excludes cuDNN's tuning and other processes' load."""
    if not any(isinstance(layer, nn.Conv2d) for layer in backbone.modules()):
        return False
    first, last = (copy.deepcopy(backbone).to(images.device).train(learning) for _ in range(2))
    lay_out(first, False)
    lay_out(last, True)
    with_first, with_last = [], []
    with torch.random.fork_rng(devices=[images.device]), torch.set_grad_enabled(learning):
        for _ in range(_ROUNDS):
            with_first.append(_seconds(first, images, autocast))
            try:
                with_last.append(_seconds(last, images, autocast))
            except RuntimeError as error:  # for example, from `view` in a user's network
                log(f"channels_last is off, since the backbone fails with it: {str(error).splitlines()[0]}")
                return False
    faster = min(with_first) > _CLEAR_GAIN * min(with_last)
    log(
        f"channels_last is {'on' if faster else 'off'}: {len(images)} stacks take {1000 * min(with_last):.1f} ms "
        f"with it, and {1000 * min(with_first):.1f} ms without"
    )
    return faster


def cpu_has_bf16() -> bool:
    """Whether the CPU has bf16 instructions. Without them, bf16 is emulated and several times slower."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@torch.no_grad()
def bf16_is_worthwhile(backbone: nn.Module, observations: Observations) -> bool:
    """Whether a CPU is clearly faster in bf16, and gives nearly the same features for real frames."""
    images, seconds, features = torch.from_numpy(trial_images(observations)), [math.inf] * 2, {}
    for half in (False, True) * 3:
        started = time.process_time()
        try:
            with torch.autocast("cpu", enabled=half), evaluating(backbone):
                features[half] = backbone(images).float()
        except RuntimeError:  # for example, from a layer without a bf16 kernel
            return False
        seconds[half] = min(seconds[half], time.process_time() - started)
    error = (features[True] - features[False]).norm() / (features[False] - features[False].mean(0)).norm()
    pays = bool(seconds[False] > _BF16_GAIN * seconds[True] and error < _BF16_ERROR)
    log(f"bf16 is {'on' if pays else 'off'}: it takes {seconds[1] / seconds[0]:.0%} as long; error {error:.1%}")
    return pays
