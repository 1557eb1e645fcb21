"""Random shift and intensity jitter. All frames of a stack get the same shift and jitter."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from atari_pb.seeding import stream
from atari_pb.specs.protocol import Augmentation


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without making the host wait for it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Draws:
    """Random numbers for part of a batch. A sample gets the same numbers however the batch is split."""

    def __init__(self, key: tuple[object, ...], rows: range, batch_size: int, device: torch.device) -> None:
        self._key, self._rows, self._batch_size, self._device = key, rows, batch_size, device

    def uniform(self, name: object, *shape: int) -> Tensor:
        return self._draw(name, lambda rng: rng.random((self._batch_size, *shape), np.float32))

    def normal(self, name: object, *shape: int) -> Tensor:
        return self._draw(name, lambda rng: rng.standard_normal((self._batch_size, *shape), np.float32))

    def integers(self, name: object, below: int, *shape: int) -> Tensor:
        return self._draw(name, lambda rng: rng.integers(below, size=(self._batch_size, *shape)))

    def _draw(self, name: object, draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        return to_device(draw(stream(*self._key, name))[self._rows.start : self._rows.stop], self._device)


def as_images(stacks: Tensor, channels_last: bool = False) -> Tensor:
    """Convert uint8 stacks to floats in [0, 1]. `stacks / 255` is equal, but five times slower on a CPU."""
    stacks = stacks.contiguous(memory_format=torch.channels_last) if channels_last else stacks
    return stacks.to(torch.float32, copy=True).div_(255)


def shift(stacks: Tensor, pad: int, draws: Draws, name: object, channels_last: bool = False) -> Tensor:
    """Pad by repeating the border, and crop at a random offset. Takes uint8, and returns floats in [0, 1]."""
    return _shifted(stacks, pad, draws.integers((name, "shift"), 2 * pad + 1, 2) if pad else None, channels_last)


def _shifted(stacks: Tensor, pad: int, offsets: Tensor | None, channels_last: bool = False) -> Tensor:
    if offsets is not None:
        height, width = stacks.shape[-2:]
        if stacks.is_cpu:  # NumPy pads three times faster than torch, and copying whole lines beats a gather by ten
            wholes = np.pad(stacks.numpy(), ((0, 0), (0, 0), (pad, pad), (pad, pad)), "edge")
            stacks = torch.empty(stacks.shape, dtype=stacks.dtype)
            for crop, whole, (down, right) in zip(stacks.numpy(), wholes, offsets.tolist(), strict=True):
                crop[:] = whole[:, down : down + height, right : right + width]
        else:
            # MPS can pad only floats. CUDA pads uint8, which is a quarter of the work.
            padded = F.pad(stacks.float() if stacks.is_mps else stacks, (pad,) * 4, mode="replicate")
            crops = padded.unfold(2, height, 1).unfold(3, width, 1)
            stacks = crops[torch.arange(len(stacks), device=stacks.device), :, offsets[:, 0], offsets[:, 1]]
    return as_images(stacks, channels_last)


def subpixel_shift(maps: Tensor, most: float, draws: Draws, name: object) -> Tensor:
    """Shift each feature map at random by up to `most` cells along each axis. `most` must not exceed 1."""
    return moved_by(maps, most * (2 * draws.uniform((name, "subpixel"), 2) - 1)) if most else maps


def moved_by(maps: Tensor, offsets: Tensor) -> Tensor:
    """Resample each map bilinearly at its own (down, right) offset, repeating the border."""
    weights = []
    for offset, side in zip(offsets.unbind(1), maps.shape[2:], strict=True):
        cells = torch.arange(side, device=maps.device)
        places = (cells + offset[:, None]).clamp(0, side - 1)
        weights.append((1 - (places[..., None] - cells).abs()).relu())
    # Use one cell-to-cell matrix per map. On small maps, this is several times faster than `grid_sample`.
    mixing = torch.einsum("nij,nkl->njlik", *weights).flatten(3).flatten(1, 2)
    return torch.bmm(maps.flatten(2), mixing).view_as(maps)


def jitter(images: Tensor, scale: float, draws: Draws, name: object) -> Tensor:
    """Multiply each stack by 1 + scale * (a standard normal, clipped to [-2, 2])."""
    return images * (1 + scale * draws.normal((name, "intensity"), 1, 1, 1).clamp(-2, 2)) if scale else images


def augment(stacks: Tensor, settings: Augmentation, draws: Draws, name: object) -> Tensor:
    return jitter(shift(stacks, settings.shift, draws, name), settings.intensity, draws, name)


def draw_views(settings: Augmentation, key: tuple[object, ...], name: object, count: int) -> np.ndarray:
    """Return the (down, right, brightness) that `augment` would draw for each of `count` stacks."""
    views = np.ones((count, 3), np.float32)
    if settings.shift:
        views[:, :2] = stream(*key, (name, "shift")).integers(2 * settings.shift + 1, size=(count, 2))
    if settings.intensity:
        noise = stream(*key, (name, "intensity")).standard_normal(count, np.float32)
        views[:, 2] += settings.intensity * noise.clip(-2, 2)
    return views


def in_views(stacks: Tensor, settings: Augmentation, views: Tensor) -> Tensor:
    images = _shifted(stacks, settings.shift, views[:, :2].long() if settings.shift else None)
    return images.mul_(views[:, 2, None, None, None]) if settings.intensity else images
