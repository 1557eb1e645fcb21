"""The optimiser step (loss scaling, clipping and AdamW), and the schedules."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from atari_pb.errors import UserError
from atari_pb.objectives.base import ParameterGroup
from atari_pb.specs.protocol import Optimisation
from atari_pb.training.devices import Hardware


def learning_rate(settings: Optimisation, progress: float) -> float:
    """The learning rate: a linear warm-up from the floor to the peak, then a cosine decay to the floor."""
    if progress < settings.warmup:
        height = progress / settings.warmup
    else:
        height = 0.5 * (1 + math.cos(math.pi * (progress - settings.warmup) / (1 - settings.warmup)))
    return settings.lr * (settings.lr_floor + (1 - settings.lr_floor) * height)


def interpolate(ends: Sequence[float], progress: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * min(max(progress, 0.0), 1.0)


@torch.no_grad()
def move_average(source: nn.Module, average: nn.Module, keep_rate: float) -> None:
    if weights := tuple(source.parameters()):
        torch._foreach_lerp_(list(average.parameters()), weights, 1 - keep_rate)
    for copied, buffer in zip(average.buffers(), source.buffers(), strict=True):
        copied.copy_(buffer)  # copy running statistics, which are averages already


@torch.no_grad()
def stacked(tensors: Sequence[Tensor]) -> Tensor:
    """Stack the runs' tensors, zero-padding the last axis, and turn each input into a view of the result."""
    whole = tensors[0].new_zeros(len(tensors), *tensors[0].shape[:-1], max(tensor.shape[-1] for tensor in tensors))
    for row, tensor in zip(whole, tensors, strict=True):
        tensor.data = row[..., : tensor.shape[-1]].copy_(tensor)
    return whole


class AdamSettings(Protocol):
    @property
    def betas(self) -> tuple[float, float]: ...
    @property
    def eps(self) -> float: ...
    @property
    def clip(self) -> float | None: ...
    @property
    def weight_decay(self) -> float: ...


class _Group(NamedTuple):
    weights: list[Tensor]
    lr_scale: float
    weight_decay: float


def _checked(group: ParameterGroup, weight_decay: float) -> _Group:
    if not isinstance(group, dict) or "params" not in group:
        raise UserError('Each of parameter_groups() must be a dict with "params".')
    if unknown := [key for key in group if key not in ParameterGroup.__annotations__]:
        raise UserError(
            f"A parameter group has the key '{unknown[0]}', and may have only params, lr_scale and weight_decay. "
            "Set lr, betas and eps in the method's settings; lr_scale multiplies lr."
        )
    given = [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
    weights = [weight for weight in given if weight.requires_grad]
    return _Group(weights, group.get("lr_scale", 1.0), group.get("weight_decay", weight_decay))


class Optimiser:
    """AdamW in torch's functional form, since torch's optimiser classes cost each job two seconds of imports."""

    def __init__(self, groups: Iterable[ParameterGroup], settings: AdamSettings, hardware: Hardware) -> None:
        self._groups = [_checked(group, settings.weight_decay) for group in groups]
        self.weights = [weight for group in self._groups for weight in group.weights]
        if len(set(self.weights)) < len(self.weights):
            raise UserError("A weight is in two of parameter_groups(), and would be stepped twice.")
        self._betas, self._eps, self._clip = settings.betas, settings.eps, settings.clip
        self._scaled = hardware.precision == "fp16"
        self._fused = hardware.compute.fused_optimiser or self._scaled  # only the fused step can skip itself
        counter_device = hardware.device if self._fused else "cpu"
        self._state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros((), device=counter_device))
            for weight in self.weights
        }
        self._scale = torch.tensor(2.0**16, device=hardware.device)
        self._by_run = False

    @staticmethod
    def joined(each: Sequence["Optimiser"], weights: Sequence[Tensor]) -> "Optimiser":
        """Join the runs' optimisers over their `stacked` leading weights. Clipping stays per run; states become views.

        The runs must be at the same step and have one parameter group each. Unstacked weights need a group of one run.
        """
        joint, own = copy.copy(each[0]), each[0].weights[len(weights) :]
        joint.weights, joint._state = [*weights, *own], {weight: each[0]._state[weight] for weight in own}
        joint._groups, joint._by_run = [joint._groups[0]._replace(weights=joint.weights)], len(each) > 1
        joint._scaled &= bool(own)  # heads are in full precision under fp16
        for number, weight in enumerate(weights):
            means, squares, counters = zip(*(one._state[one.weights[number]] for one in each), strict=True)
            joint._state[weight] = stacked(means), stacked(squares), counters[0]
            for counter in counters[1:]:
                counter.data = counters[0]
        return joint

    def scaled(self, loss: Tensor) -> Tensor:
        """Scale the loss under fp16, so that small gradients do not underflow."""
        return loss * self._scale if self._scaled else loss

    def backward(self, loss: Tensor) -> None:
        self.scaled(loss).backward()

    @torch.no_grad()
    def step(self, lr: float | Tensor) -> Tensor:
        """Apply and clear the gradients. Return the gradient norm before clipping."""
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        if self._scaled:
            torch._foreach_div_(gradients, self._scale)
        norm = self._clipped(gradients)
        overflow = None
        if self._scaled:
            # An overflow skips the step and halves the scale, which otherwise doubles every 2,000 steps.
            overflow = (~norm.isfinite()).float()
            self._scale.mul_(torch.where(norm.isfinite(), 2 ** (1 / 2000), 0.5))
        for group in self._groups:
            if weights := [weight for weight in group.weights if weight.grad is not None]:
                means, squares, counters = map(list, zip(*(self._state[weight] for weight in weights), strict=True))
                grads = [weight.grad for weight in weights if weight.grad is not None]
                adamw(
                    weights, grads, means, squares, [], counters,
                    fused=self._fused, found_inf=overflow, amsgrad=False, maximize=False,
                    beta1=self._betas[0], beta2=self._betas[1], eps=self._eps,
                    lr=lr * group.lr_scale, weight_decay=group.weight_decay,
                )  # fmt: skip
        for weight in self.weights:
            weight.grad = None
        return norm

    def _clipped(self, gradients: list[Tensor]) -> Tensor:
        rows = [gradient.view(len(gradient), -1) for gradient in gradients] if self._by_run else []
        norms = [torch.linalg.vector_norm(each, dim=1) for each in rows] or torch._foreach_norm(gradients)
        norm = torch.linalg.vector_norm(torch.stack(norms), dim=0)
        if self._clip is not None:
            factor = (self._clip / (norm + 1e-6)).clamp(max=1.0)
            if rows:
                torch._foreach_mul_(rows, [factor[:, None]] * len(rows))
            else:
                torch._foreach_mul_(gradients, factor)
        return norm

    def has_moved(self, module: nn.Module) -> bool:
        """Whether any weight of the module has ever been updated with a non-zero gradient."""
        stepped = {weight for group in self._groups if group.lr_scale for weight in group.weights}
        return any(self._state[weight][1].any() for weight in module.parameters() if weight in stepped)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state's tensors, not copies. Copy into these tensors to restore a saved state."""
        return {"scale": self._scale} | {
            f"{number}.{name}": tensor
            for number, weight in enumerate(self.weights)
            for name, tensor in zip(("mean", "square", "steps"), self._state[weight], strict=True)
        }
