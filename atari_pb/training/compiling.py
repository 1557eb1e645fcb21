"""A compiled backbone, which is used only if it agrees with the eager one."""

from typing import Any

import torch
from torch import Tensor, nn

from atari_pb.progress import log

_TOLERANCE = 0.05  # fused kernels keep in fp32 what eager ones round to half precision, layer after layer


def _eagerly(backbone: nn.Module, images: Tensor) -> Tensor:
    """Leaves running statistics and the random generators as they were."""
    before = [buffer.clone() for buffer in backbone.buffers()]
    with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
        features = backbone._call_impl(images).detach().float()
    for buffer, kept in zip(backbone.buffers(), before, strict=True):
        buffer.data.copy_(kept)
    return features


def compile_checked(backbone: nn.Module) -> None:
    """Its first call in each mode is made both ways. If that fails or differs, it runs eagerly from then on."""
    backbone.compile()
    compiled: Any = backbone._compiled_call_impl
    checked = set()

    def call(images: Tensor) -> Tensor:
        if (mode := (backbone.training, torch.is_grad_enabled())) in checked:
            return compiled(images)
        expected = _eagerly(backbone, images)
        try:
            features = compiled(images)
            error = float((features.detach() - expected).norm() / expected.norm().clamp(min=1e-30))
            fault = "" if error <= _TOLERANCE else f"its outputs differ by {error:.0%}"
        except RuntimeError as failure:
            fault = f"it fails: {str(failure).strip().splitlines()[0]}"
        if not fault:
            checked.add(mode)
            log(f"the compiled backbone agrees with the eager one to {error:.1e}")
            return features
        log(f"warning: the backbone is not compiled from here on, since {fault}")
        backbone._compiled_call_impl = None
        return backbone(images)

    backbone._compiled_call_impl = call
