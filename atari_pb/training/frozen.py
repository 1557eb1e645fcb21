"""Running a frozen encoder: its memory format, precision and forward passes, and the check for finite features."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from hashlib import sha256

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import as_images, to_device
from atari_pb.errors import UserError
from atari_pb.models.adapters import ForeignNetwork
from atari_pb.models.backbones import Layers, device_of, evaluating
from atari_pb.specs.task import Observations
from atari_pb.training.devices import Hardware, PaddedBatches

_CPU_PASS = 128  # larger passes overflow the CPU's caches
_RECENT_BYTES = 2**27  # the size of the feature cache for frames that recur in later episodes
_WITHOUT_GRADIENTS = 4  # a pass with gradients takes the memory of this many passes without


class FrozenEncoder:
    """Computes features for any number of images, in as few equal-sized passes as memory allows."""

    def __init__(self, backbone: nn.Module, hardware: Hardware) -> None:
        self.backbone, self._hardware = hardware.to_device(backbone).eval(), hardware
        self.apart = backbone.apart if isinstance(backbone, ForeignNetwork) else 0
        micro_batch, on_cpu = hardware.compute.micro_batch, hardware.device.type == "cpu"
        self._most = _CPU_PASS // (self.apart or 1) if on_cpu else micro_batch and _WITHOUT_GRADIENTS * micro_batch
        self._finite = torch.ones((), dtype=torch.bool, device=hardware.device)
        self._send, self._recent = PaddedBatches(hardware.device), OrderedDict[bytes, int]()
        self._table: Tensor  # recent frames' features; a tensor for each would fragment the heap by gigabytes

    def __call__(self, images: Tensor) -> Tensor:
        return self._passes(self.backbone, images)

    def of_stacks(self, stacks: np.ndarray) -> Tensor:
        """Encode uint8 frame stacks. For a per-frame network, the features of recent frames come from a cache."""
        if not (self.apart and isinstance(self.backbone, ForeignNetwork)):
            return self(as_images(self._send(stacks)))[: len(stacks)]
        frames = np.ascontiguousarray(stacks).reshape(len(stacks) * self.apart, -1, *stacks.shape[-2:])
        keys, recent = [sha256(frame).digest() for frame in frames], self._recent
        for key in filter(recent.__contains__, keys):
            recent.move_to_end(key)
        if new := {key: place for place, key in enumerate(keys) if key not in recent}:
            maps = self._passes(self.backbone.maps, as_images(self._send(frames[[*new.values()]])))[: len(new)]
            size = max(3 * len(keys), _RECENT_BYTES // maps[0].nbytes)  # two batches may alternate
            if not recent or size > len(self._table):
                spare = maps.new_empty(size - len(recent), *maps.shape[1:])
                self._table = torch.cat([self._table[: len(recent)], spare]) if recent else spare
            for key in new:
                recent[key] = len(recent) if len(recent) < len(self._table) else recent.popitem(last=False)[1]
            self._table.index_copy_(0, self._rows(new), maps)
        return self._table.index_select(0, self._rows(keys)).unflatten(0, (len(stacks), -1)).flatten(1, 2)

    def _rows(self, keys: Iterable[bytes]) -> Tensor:
        return to_device(np.array([self._recent[key] for key in keys]), self._hardware.device)

    @torch.no_grad()
    def _passes(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        with self._hardware.autocast():
            parts = list(map(network, images.tensor_split(-(-len(images) // (self._most or len(images))))))
        features = torch.cat(parts) if parts[1:] else parts[0]
        self._finite.logical_and_(features.sum(dtype=torch.float32).isfinite())
        return features

    def fault(self, during: str) -> UserError | None:
        """Return an error if any feature so far was NaN or infinite. This synchronises with the device."""
        if self._finite:
            return None
        hint = "Try compute.precision: bf16 or fp32." if self._hardware.precision == "fp16" else "Check the encoder."
        return UserError(f"The backbone gave NaN or infinite features in {during}, so there is no score. {hint}")


def freeze(backbone: nn.Module, observations: Observations, hardware: Hardware, rows: int) -> FrozenEncoder:
    """Return the backbone's shared `FrozenEncoder` on this hardware, tuned for passes of about `rows` stacks."""
    if backbone not in hardware.encoders:
        hardware.choose_memory_format(backbone, observations, rows, learning=False)
        if hardware.device.type == "cpu" and isinstance(backbone, ForeignNetwork):
            hardware.tune_for_cpu(backbone, observations)
        hardware.encoders[backbone] = FrozenEncoder(backbone.requires_grad_(False), hardware)
        hardware.compile(backbone)
    return hardware.encoders[backbone]


def to_train(backbone: nn.Module, observations: Observations, hardware: Hardware, rows: int) -> nn.Module:
    """Move a backbone that is to be fine-tuned to the device. Only weights with `requires_grad` learn."""
    flags = [weight.requires_grad for weight in backbone.parameters()]
    if flags and not any(flags):
        raise UserError(
            "This backbone is to be fine-tuned, but none of its weights has requires_grad. "
            "Turn that on for the weights that are to learn, or set `frozen: true`."
        )
    hardware.choose_memory_format(backbone, observations, rows, learning=True)
    return hardware.to_device(backbone)


@torch.no_grad()
def is_separable(backbone: nn.Module, observations: Observations) -> bool:
    """Whether a stack's features are deterministic and independent of its batch, so that runs can share a pass."""
    if isinstance(backbone, Layers):
        return True
    images = torch.rand(4, *observations.shape, generator=torch.Generator().manual_seed(0)).to(device_of(backbone))
    images[2:] /= 4
    with evaluating(backbone):
        alone, in_batch = backbone.forward(images[:2]), backbone.forward(images)[:2]
    return bool((alone - in_batch).norm() <= 1e-3 * alone.norm())
