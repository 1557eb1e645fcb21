"""A frozen backbone's features for a few augmented views of each observation, computed once."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.errors import UserError
from atari_pb.models.adapters import ForeignNetwork
from atari_pb.progress import log
from atari_pb.specs.site import Compute
from atari_pb.training.devices import Hardware

_SMALLEST, _LARGEST = 2**-10, torch.finfo(torch.float16).max


class MemoryBudget:
    """The bytes that a job may still use for caches and frames, on its device and in host memory."""

    def __init__(self, hardware: Hardware) -> None:
        compute, self._device = hardware.compute, hardware.device
        self.on_device, self.in_memory = hardware.cache_bytes(), 1e9 * compute.cache_memory_gb
        self.unpacked = 1e9 * compute.unpack_gb

    def device_for(self, size: int) -> torch.device:
        """Reserve `size` bytes on the device and return it, or return the CPU if they do not fit."""
        if size > self.on_device:
            return torch.device("cpu")
        self.on_device -= size
        return self._device


class _InMemory:
    def __init__(self, rows: int, shape: tuple[int, ...], device: torch.device) -> None:
        self.features = torch.empty(rows, *shape, dtype=torch.float16, device=device)

    def write(self, rows: np.ndarray, features: Tensor) -> None:
        self.features.index_copy_(0, to_device(rows, self.features.device), features.to(self.features.device))

    def read(self, rows: np.ndarray) -> Tensor:
        return self.features.index_select(0, to_device(rows, self.features.device))


class _OnDisk:
    """Features in an unnamed file, which a killed job cannot leave behind. It avoids mmap, which counts as RAM use."""

    def __init__(self, rows: int, shape: tuple[int, ...], folder: Path | None) -> None:
        self._shape, self._row_bytes = shape, 2 * math.prod(shape)
        log(f"{rows * self._row_bytes / 1e9:.1f} GB of cached features go to disk")
        self._folder = folder or Path(tempfile.gettempdir())
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, rows: np.ndarray, features: Tensor) -> None:
        try:
            for row, values in zip(rows.tolist(), features.cpu().contiguous().numpy(), strict=True):
                self._file.seek(row * self._row_bytes)
                self._file.write(values.data)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._folder)) from None

    def read(self, rows: np.ndarray) -> Tensor:
        features = np.empty((len(rows), *self._shape), np.float16)
        for row, into in zip(rows.tolist(), features, strict=True):
            os.preadv(self._file.fileno(), [into.data], row * self._row_bytes)
        return torch.from_numpy(features)


def check_cache_size(backbone: nn.Module, rows: int, shape: tuple[int, ...], compute: Compute) -> None:
    """Refuse an oversized cache. The presets assume built-in backbones, and a user's feature map may be far larger."""
    gb = 2 * rows * math.prod(shape) / 1e9
    if isinstance(backbone, ForeignNetwork) and gb > compute.cache_limit_gb:
        raise UserError(
            f"This encoder's map of {' x '.join(map(str, shape))} would fill a cache of {gb:,.1f} GB in each game. "
            "Make the map smaller, as with timm's img_size, or raise compute.cache_limit_gb."
        )


class FeatureCache:
    """A cache of half-precision features, which fills the device, then host memory, then a file in `spill_folder`.

    A feature map whose values are too large or too small for half precision is stored scaled by a power of two.
    """

    def __init__(
        self,
        rows: int,
        shape: tuple[int, ...],
        hardware: Hardware,
        budget: MemoryBudget,
        spill_folder: Path | None = None,
    ) -> None:
        self._device, self._shape, row_bytes = hardware.device, shape, 2 * math.prod(shape)
        on_device = range(min(rows, int(budget.on_device // row_bytes)))
        in_memory = range(on_device.stop, rows)[: int(budget.in_memory // row_bytes)]
        on_disk = range(on_device.stop + len(in_memory), rows)
        budget.on_device -= len(on_device) * row_bytes
        budget.in_memory -= len(in_memory) * row_bytes
        self._scales = torch.ones(rows, *[1] * len(shape), device=self._device)
        self._scaled = self._device.type != "cpu"  # always scale on a GPU, since checking would synchronise
        in_tensors = {
            span: _InMemory(len(span), shape, device)
            for span, device in ((on_device, self._device), (in_memory, torch.device("cpu")))
            if span
        }
        self._tiers: dict[range, _InMemory | _OnDisk] = {**in_tensors}
        if on_disk:
            self._tiers[on_disk] = _OnDisk(len(on_disk), shape, spill_folder)
        whole = in_tensors.get(range(rows))
        self._whole = whole.features if whole and whole.features.device.type == self._device.type else None

    @property
    def on_device(self) -> bool:
        """Whether the whole cache is on the device. If not, pass `get` indices that are on the CPU."""
        return self._whole is not None

    def _parts(self, rows: np.ndarray) -> Iterator[tuple[_InMemory | _OnDisk, np.ndarray, Tensor]]:
        """Yield each tier that holds some of `rows`, their indices in that tier, and their positions in `rows`."""
        for span, tier in self._tiers.items():
            if len(places := np.flatnonzero((span.start <= rows) & (rows < span.stop))):
                yield tier, rows[places] - span.start, to_device(places, self._device)

    def put(self, rows: np.ndarray, features: Tensor) -> None:
        """Store the features at `rows`, which must be distinct."""
        largest = features.abs().amax(tuple(range(1, features.dim())), keepdim=True).float()
        fits = (largest == 0) | ((largest > _SMALLEST) & (largest <= _LARGEST))
        scales, index = torch.where(fits, 1, largest.log2().floor().exp2()), to_device(rows, self._device)
        self._scaled = self._scaled or not fits.all()
        halves = (features / scales if self._scaled else features).half()
        self._scales.index_copy_(0, index, scales)
        if self._whole is not None:
            self._whole.index_copy_(0, index, halves)
        else:
            for tier, own, places in self._parts(rows):
                tier.write(own, halves.index_select(0, places))

    def get(self, rows: Tensor) -> Tensor:
        index = rows.flatten()
        if self._whole is not None:
            halves = self._whole.index_select(0, index)
        else:
            halves = torch.empty(len(index), *self._shape, dtype=torch.float16, device=self._device)
            for tier, own, places in self._parts(numbers := index.cpu().numpy()):
                part = tier.read(own)
                halves.index_copy_(0, places, to_device(part.numpy(), self._device) if part.is_cpu else part)
            index = to_device(numbers, self._device)
        features = halves.float().mul_(self._scales.index_select(0, index)) if self._scaled else halves.float()
        return features.unflatten(0, rows.shape)


class FrameCache(FeatureCache):
    """A cache that stores features once per frame. `frames` has the frame indices of each stack."""

    def __init__(self, frames: np.ndarray, shape: tuple[int, ...], *where: Any) -> None:
        super().__init__(frames.max() + 1, (shape[0] // frames.shape[1], *shape[1:]), *where)
        self._frames, self._table = frames, to_device(frames, self._device if self.on_device else torch.device("cpu"))

    def put(self, rows: np.ndarray, features: Tensor) -> None:
        own, places = np.unique(self._frames[rows], return_index=True)
        super().put(own, features.reshape(-1, *self._shape).index_select(0, to_device(places, self._device)))

    def get(self, rows: Tensor) -> Tensor:
        return super().get(self._table[rows]).flatten(-4, -3)
