"""A compiled backbone, which is used only if its output agrees with eager execution."""

from typing import Any

import torch
from torch import Tensor, nn

from atari_pb.progress import log

_TOLERANCE = 0.05  # loose, as eager kernels round to half precision after each layer, and fused kernels do not


def _eagerly(backbone: nn.Module, images: Tensor) -> Tensor:
    """Run the backbone eagerly, leaving its running statistics and the random generators unchanged."""
    before = [buffer.clone() for buffer in backbone.buffers()]
    with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
        features = backbone._call_impl(images).detach().float()
    for buffer, kept in zip(backbone.buffers(), before, strict=True):
        buffer.data.copy_(kept)
    return features


def compile_checked(backbone: nn.Module) -> None:
    """Compile the backbone, with an eager fallback. Compare the two once per combination of train and grad mode."""
    from torch._functorch import config

    backbone.compile()
    compiled: Any = backbone._compiled_call_impl
    checked = set()

    def call(images: Tensor) -> Tensor:
        mode = (backbone.training, torch.is_grad_enabled())
        expected = None if mode in checked else _eagerly(backbone, images)
        try:
            # A new shape may trigger recompilation. Compile the backward pass now too, while a fallback is possible.
            with config.patch(force_non_lazy_backward_lowering=True):
                features = compiled(images)
            if expected is None:
                return features
            error = float((features.detach() - expected).norm() / expected.norm().clamp(min=1e-30))
            fault = "" if error <= _TOLERANCE else f"its outputs differ by {error:.0%}"
        except RuntimeError as failure:
            if expected is None and isinstance(failure, torch.OutOfMemoryError):
                raise
            fault = f"it fails: {str(failure).strip().splitlines()[0]}"
        if not fault:
            checked.add(mode)
            log(f"the compiled backbone agrees with the eager one to {error:.1e}")
            return features
        log(f"warning: the backbone is not compiled from here on, since {fault}")
        backbone._compiled_call_impl = None
        return backbone(images)

    backbone._compiled_call_impl = call
