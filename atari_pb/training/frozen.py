"""The one owner of a frozen encoder on its device: its layout, its precision, its passes and their finiteness."""

import torch
from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.models.backbones import Layers, device_of, evaluating
from atari_pb.specs.task import Observations
from atari_pb.training.devices import Hardware

_CPU_PASS = 128  # larger ones leave its caches
_WITHOUT_GRADIENTS = 4  # how many micro-batches fit in the memory of one with gradients


class FrozenEncoder:
    """Features for any number of images, from as few passes of one size as memory allows."""

    def __init__(self, backbone: nn.Module, hardware: Hardware) -> None:
        self.backbone, self._hardware = hardware.to_device(backbone).eval(), hardware
        micro_batch = hardware.compute.micro_batch
        self._most = _CPU_PASS if hardware.device.type == "cpu" else micro_batch and _WITHOUT_GRADIENTS * micro_batch
        self._finite = torch.ones((), dtype=torch.bool, device=hardware.device)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        with self._hardware.autocast():
            parts = list(map(self.backbone, images.tensor_split(-(-len(images) // (self._most or len(images))))))
        features = torch.cat(parts) if parts[1:] else parts[0]
        self._finite.logical_and_(features.sum(dtype=torch.float32).isfinite())
        return features

    def fault(self, during: str) -> UserError | None:
        """The error, if any feature so far was not finite. Asking makes the host wait."""
        if self._finite:
            return None
        cure = "Try compute.precision: bf16 or fp32." if self._hardware.precision == "fp16" else "Check the encoder."
        return UserError(f"The backbone gave NaN or infinite features in {during}, so there is no score. {cure}")


def freeze(backbone: nn.Module, observations: Observations, hardware: Hardware, rows: int) -> FrozenEncoder:
    """The backbone's owner on this hardware, made ready for passes of about this many stacks."""
    if backbone not in hardware.encoders:
        hardware.choose_memory_format(backbone, observations, rows, learning=False)
        hardware.encoders[backbone] = FrozenEncoder(backbone.requires_grad_(False), hardware)
        hardware.compile(backbone)
    return hardware.encoders[backbone]


def to_train(backbone: nn.Module, observations: Observations, hardware: Hardware, rows: int) -> nn.Module:
    """Move a backbone that is to be fine-tuned to the device. Its `requires_grad` flags say which weights learn."""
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
    """Whether a stack's features are its own affair. Runs can share no pass of one that samples or mixes its batch."""
    if isinstance(backbone, Layers):
        return True
    images = torch.rand(4, *observations.shape, generator=torch.Generator().manual_seed(0)).to(device_of(backbone))
    images[2:] /= 4
    with evaluating(backbone):
        alone, in_company = backbone.forward(images[:2]), backbone.forward(images)[:2]
    return bool((alone - in_company).norm() <= 1e-3 * alone.norm())
