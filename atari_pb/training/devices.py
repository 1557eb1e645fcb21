"""The device and the precision in which networks run."""

from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn

from atari_pb.data.augmentation import to_device
from atari_pb.errors import UserError
from atari_pb.models.batch_norm import batch_norms
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.specs.site import CACHE_SHARE, Compute
from atari_pb.specs.task import Observations
from atari_pb.training.compiling import compile_checked
from atari_pb.training.memory_format import bf16_is_worthwhile, channels_last_is_faster, cpu_has_bf16, lay_out

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MOST_TIMED = 128


class PaddedBatches:
    """Moves batches of varying size to the device. On CUDA it pads them with zeros, as cuDNN retunes for every size."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._most = device, 0

    def __call__(self, stacks: np.ndarray) -> Tensor:
        if self._device.type == "cuda":
            self._most = max(self._most, len(stacks))
            rows = min(self._most, 1 << (len(stacks) - 1).bit_length())
            stacks = np.concatenate([stacks, np.zeros((rows - len(stacks), *stacks.shape[1:]), stacks.dtype)])
        return to_device(stacks, self._device)


class HostCopy:
    """An asynchronous copy to the host. Conversion to an array waits for the copy, but not for later kernels."""

    def __init__(self, result: Tensor) -> None:
        self._result = result.to("cpu", non_blocking=result.is_cuda)
        self._event = torch.cuda.Event() if result.is_cuda else None
        if self._event:
            self._event.record()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self._event:
            self._event.synchronize()
        return self._result.numpy()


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
        self.channels_last = None if compute.channels_last == "auto" else compute.channels_last
        """Whether feature maps are channels-last, or None until the format is chosen. This applies only to CUDA."""

        self.encoders: dict[nn.Module, Any] = {}
        """The `FrozenEncoder` of each backbone, which the runs of a job share."""

    def _launch_a_kernel(self) -> None:
        """Check that the GPU works: torch also lists GPUs that it has no kernels for, or whose driver fails."""
        try:
            torch.cuda.set_device(self.device)
            torch.ones(1, device=self.device).add_(1).item()
        except (RuntimeError, AssertionError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"The GPU cannot run a kernel: {cause} Run `atari-pb doctor`.") from None

    def configure_process(self) -> None:
        """Set torch's process-wide flags. Only code that owns the process should call this."""
        torch.set_flush_denormal(True)  # tiny probabilities otherwise slow a CPU down many times
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = self.precision != "fp32"

    def choose_memory_format(self, backbone: nn.Module, observations: Observations, rows: int, learning: bool) -> None:
        """Resolve `channels_last: auto` by timing passes of `rows` stacks. Call this before `to_device`."""
        if self.device.type != "cuda" or self.channels_last is not None:
            return
        images = torch.zeros(min(rows, self.micro_batch(backbone) or rows, _MOST_TIMED), *observations.shape)
        choice = [channels_last_is_faster(backbone, images.to(self.device), learning, self.autocast)]
        if distributed.is_available() and distributed.is_initialized():
            distributed.broadcast_object_list(choice)  # DistributedDataParallel needs equal strides in all ranks
        self.channels_last = choice[0]

    def tune_for_cpu(self, frozen: nn.Module, observations: Observations) -> None:
        """Choose the CPU memory format and precision for a user's frozen network. Built-in networks gain nothing."""
        if isinstance(frozen, TimmNetwork) and self.compute.channels_last is not False:  # a user's `view` might fail
            lay_out(frozen, True)
        if self.compute.precision == "auto" and cpu_has_bf16() and bf16_is_worthwhile(frozen, observations):
            self.precision = "bf16"

    def micro_batch(self, trained: nn.Module) -> int | None:
        """The size of a micro-batch, or None if BatchNorm requires the whole batch."""
        return None if batch_norms(trained) else self.compute.micro_batch

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, _DTYPES[self.precision], enabled=self.precision != "fp32")

    def to_device(self, module: ModuleT) -> ModuleT:
        module.to(self.device)
        if self.device.type == "cuda" and self.channels_last is not None:
            lay_out(module, self.channels_last)
        return module

    def compile(self, backbone: nn.Module) -> None:
        """Compile in place, which keeps the names of the weights."""
        if self.compute.compile is True:  # planning has already resolved `auto`
            compile_checked(backbone)

    def cache_bytes(self) -> float:
        """The device memory for cached frames, replay and stored views. A CPU gives 0, as it uses host memory."""
        if self.device.type == "cpu" or self.compute.cache_device_gb is not None:
            return 0 if self.device.type == "cpu" else 1e9 * (self.compute.cache_device_gb or 0)
        total = (
            torch.cuda.mem_get_info(self.device)[1]
            if self.device.type == "cuda"
            else torch.mps.recommended_max_memory()
        )
        return CACHE_SHARE * total

    def describe(self) -> dict[str, str]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {"device": name, "precision": self.precision}

    def choices(self) -> dict[str, object]:
        """The hardware choices that affect rounding, and so should not change during a run."""
        return {**self.describe(), "channels_last": self.channels_last} if self.device.type == "cuda" else {}
