"""BatchNorm statistics across all processes. Unlike torch's SyncBatchNorm, this replaces no layer and needs no GPU."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.clone())
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        distributed.all_reduce(total := gradient.contiguous().clone())
        return total


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    by_channel, values = (-1, *[1] * (input.dim() - 2)), input.float()
    variance, mean = (each.double() for each in torch.var_mean(values, (0, *range(2, input.dim())), correction=0))
    # Double precision, so that subtracting the squared mean loses no accuracy.
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (input.numel() // input.shape[1])
    count, total, squares = _SumOverProcesses.apply(moments)
    mean, variance = (total / count).float(), (squares / count - (total / count) ** 2).float()
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * (count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    return torch.addcmul(shift.view(by_channel), values, scale.view(by_channel)).to(input.dtype)


class SharedStatistics(TorchFunctionMode):
    """Takes BatchNorm's statistics over all processes. Every process must make the same calls inside the block."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        return (_batch_norm if func is F.batch_norm and kwargs["training"] else func)(*args, **kwargs)
