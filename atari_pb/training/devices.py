"""Where and in which precision networks run."""

from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import nn

from atari_pb.errors import UserError
from atari_pb.models.batch_norm import batch_norms
from atari_pb.specs.site import Compute

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Hardware:
    """The `compute` settings, resolved on this machine."""

    def __init__(self, compute: Compute, gpu: int = 0) -> None:
        self.compute = compute
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        kind = next(name for name in present if present[name]) if compute.device == "auto" else compute.device
        if not present[kind]:
            raise UserError(f"This job is to run on {kind}, but torch finds no such device. Run `atari-pb doctor`.")
        self.device = torch.device(kind, gpu) if kind == "cuda" else torch.device(kind)
        self.precision = compute.precision
        if kind == "cuda":
            self._launch_a_kernel()
            if self.precision == "auto":
                self.precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        elif self.precision == "auto":
            self.precision = "fp32"

    def _launch_a_kernel(self) -> None:
        """torch lists a card that it has no code for, or whose driver fails."""
        try:
            torch.cuda.set_device(self.device)
            torch.ones(1, device=self.device).add_(1).item()
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"The GPU cannot run a kernel: {str(error).splitlines()[0]} Run `atari-pb doctor`."
            ) from None

    def micro_batch(self, trained: nn.Module) -> int | None:
        """Batch statistics need the batch whole."""
        return None if batch_norms(trained) else self.compute.micro_batch

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, _DTYPES[self.precision], enabled=self.precision != "fp32")

    def to_device(self, module: ModuleT) -> ModuleT:
        module.to(self.device)
        if self.compute.channels_last and self.device.type == "cuda":  # it is slower on the CPU
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return module

    def compile(self, backbone: nn.Module) -> None:
        """Compile in place, which keeps the names of the weights."""
        if self.compute.compile:
            backbone.compile()

    def describe(self) -> dict[str, str]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {"device": name, "precision": self.precision}
