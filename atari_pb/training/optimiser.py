"""One update: loss scaling, clipping and AdamW; and the schedules around it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from atari_pb.specs.protocol import Optimisation
from atari_pb.training.devices import Hardware


def learning_rate(settings: Optimisation, progress: float) -> float:
    """From the floor up to the peak in a line, then back down on a half cosine."""
    if progress < settings.warmup:
        height = progress / settings.warmup
    else:
        height = 0.5 * (1 + math.cos(math.pi * (progress - settings.warmup) / (1 - settings.warmup)))
    return settings.lr * (settings.lr_floor + (1 - settings.lr_floor) * height)


def interpolate(ends: Sequence[float], progress: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * min(max(progress, 0.0), 1.0)


@torch.no_grad()
def move_average(source: nn.Module, average: nn.Module, keep_rate: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(source.parameters()), 1 - keep_rate)
    for copied, buffer in zip(average.buffers(), source.buffers(), strict=True):
        copied.copy_(buffer)  # running statistics are averages already


class Optimiser:
    """AdamW through torch's functional form. Its optimiser classes import the compiler, two seconds in every job.

    A group is `{"params": ...}`, with its own `lr_scale` or `weight_decay` if it likes.
    """

    def __init__(
        self,
        groups: Iterable[dict[str, Any]],
        hardware: Hardware,
        *,
        betas: tuple[float, float],
        eps: float,
        clip: float | None,
        weight_decay: float = 0.0,
    ) -> None:
        self._groups: list[dict[str, Any]] = [
            {"lr_scale": 1.0, "weight_decay": weight_decay}
            | group
            | {"params": [weight for weight in group["params"] if weight.requires_grad]}
            for group in groups
        ]
        self._weights: list[Tensor] = [weight for group in self._groups for weight in group["params"]]
        self._betas, self._eps, self._clip = betas, eps, clip
        self._scaled = hardware.precision == "fp16"
        self._fused = hardware.compute.fused_optimiser or self._scaled  # only the fused step can skip itself
        counter_device = hardware.device if self._fused else "cpu"
        self._state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros((), device=counter_device))
            for weight in self._weights
        }
        self._scale = torch.tensor(2.0**16, device=hardware.device)

    def backward(self, loss: Tensor) -> None:
        (loss * self._scale if self._scaled else loss).backward()

    @torch.no_grad()
    def step(self, lr: float) -> Tensor:
        """Apply and clear the gradients. Returns their norm before clipping."""
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        if self._scaled:
            torch._foreach_div_(gradients, self._scale)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if self._clip is not None:
            torch._foreach_mul_(gradients, (self._clip / (norm + 1e-6)).clamp(max=1.0))
        overflow = None
        if self._scaled:
            # An overflow skips the step and halves the scale, which otherwise doubles every 2,000 steps.
            overflow = (~norm.isfinite()).float()
            self._scale.mul_(torch.where(norm.isfinite(), 2 ** (1 / 2000), 0.5))
        for group in self._groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                means, squares, counters = map(list, zip(*(self._state[weight] for weight in weights), strict=True))
                adamw(
                    weights, [weight.grad for weight in weights], means, squares, [], counters,
                    fused=self._fused, found_inf=overflow, amsgrad=False, maximize=False,
                    beta1=self._betas[0], beta2=self._betas[1], eps=self._eps,
                    lr=lr * group["lr_scale"], weight_decay=group["weight_decay"],
                )  # fmt: skip
        for weight in self._weights:
            weight.grad = None
        return norm

    def state_dict(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore the state."""
        return {"scale": self._scale} | {
            f"{number}.{name}": tensor
            for number, weight in enumerate(self._weights)
            for name, tensor in zip(("mean", "square", "steps"), self._state[weight], strict=True)
        }
