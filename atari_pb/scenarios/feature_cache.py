"""A frozen backbone's features for a few augmented views of each observation, computed once."""

import math
import os
import tempfile
import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.errors import UserError
from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.progress import log
from atari_pb.specs.site import Compute
from atari_pb.training.devices import Hardware

_SMALLEST, _LARGEST = 2**-10, torch.finfo(torch.float16).max


class _InMemory:
    def __init__(self, rows: int, shape: tuple[int, ...], device: torch.device) -> None:
        self._features = torch.empty(rows, *shape, dtype=torch.float16, device=device)

    def write(self, first: int, features: Tensor) -> None:
        self._features[first : first + len(features)] = features

    def read(self, rows: np.ndarray) -> Tensor:
        return self._features.index_select(0, to_device(rows, self._features.device))


class _OnDisk:
    """The file has no name, so not even a kill leaves it behind. It is not mapped, or it would count as memory."""

    def __init__(self, rows: int, shape: tuple[int, ...], folder: Path | None) -> None:
        self._shape, self._row_bytes = shape, 2 * math.prod(shape)
        log(f"{rows * self._row_bytes / 1e9:.1f} GB of cached features go to disk")
        self._folder = folder or Path(tempfile.gettempdir())
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, first: int, features: Tensor) -> None:
        try:
            self._file.seek(first * self._row_bytes)
            self._file.write(features.to("cpu", torch.float16).contiguous().numpy().data)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._folder)) from None

    def read(self, rows: np.ndarray) -> Tensor:
        features = np.empty((len(rows), *self._shape), np.float16)
        for row, into in zip(rows.tolist(), features, strict=True):
            os.preadv(self._file.fileno(), [into.data], row * self._row_bytes)
        return torch.from_numpy(features)


def check_cache_size(backbone: nn.Module, rows: int, shape: tuple[int, ...], compute: Compute) -> None:
    """The scales were sized for the built-in backbones, and another's map may be many times larger."""
    gb = 2 * rows * math.prod(shape) / 1e9
    if isinstance(backbone, OwnNetwork | TimmNetwork) and gb > compute.cache_limit_gb:
        raise UserError(
            f"This encoder's map of {' x '.join(map(str, shape))} would fill a cache of {gb:,.1f} GB in each game. "
            "Make the map smaller, as with timm's img_size, or raise compute.cache_limit_gb."
        )


class FeatureCache:
    """Half-precision features. They fill the device's budget, then memory's, and then a file in `spill_folder`.

    A map that is too large or too small for half precision is kept scaled by a power of two.
    """

    def __init__(
        self, items: int, views: int, shape: tuple[int, ...], hardware: Hardware, spill_folder: Path | None = None
    ) -> None:
        self._device, self._shape, self._views = hardware.device, shape, views
        rows, row_bytes = items * views, 2 * math.prod(shape)
        device_gb = 0.0 if self._device.type == "cpu" else hardware.compute.cache_device_gb
        on_device = range(min(rows, int(device_gb * 1e9 // row_bytes)))
        in_memory = range(on_device.stop, rows)[: int(hardware.compute.cache_memory_gb * 1e9 // row_bytes)]
        on_disk = range(on_device.stop + len(in_memory), rows)
        self._scales = torch.ones(rows, device=self._device)
        self._tiers: dict[range, _InMemory | _OnDisk] = {
            span: _InMemory(len(span), shape, device)
            for span, device in ((on_device, self._device), (in_memory, torch.device("cpu")))
            if span
        }
        if on_disk:
            self._tiers[on_disk] = _OnDisk(len(on_disk), shape, spill_folder)

    def put(self, first_item: int, features: Tensor) -> None:
        """Store (items, views, ...) features for consecutive items."""
        first, features = first_item * self._views, features.flatten(0, 1).float()
        largest = features.flatten(1).abs().amax(1)
        fits = (largest == 0) | ((largest > _SMALLEST) & (largest <= _LARGEST))
        scales = self._scales[first : first + len(features)] = torch.where(fits, 1, largest.log2().floor().exp2())
        features = features / scales.view(-1, *[1] * len(self._shape))
        for span, tier in self._tiers.items():
            low, high = max(first, span.start), min(first + len(features), span.stop)
            if low < high:
                tier.write(low - span.start, features[low - first : high - first])

    def get(self, items: np.ndarray, views: np.ndarray) -> Tensor:
        rows = items * self._views + views
        scales = self._scales[to_device(rows, self._device)].view(-1, *[1] * len(self._shape))
        if len(self._tiers) == 1:
            return self._arrived(next(iter(self._tiers.values())).read(rows)).float().mul_(scales)
        features = torch.empty(len(rows), *self._shape, dtype=torch.float16, device=self._device)
        for span, tier in self._tiers.items():
            places = np.flatnonzero((span.start <= rows) & (rows < span.stop))
            features[to_device(places, self._device)] = self._arrived(tier.read(rows[places] - span.start))
        return features.float().mul_(scales)

    def _arrived(self, features: Tensor) -> Tensor:
        return to_device(features.numpy(), self._device) if features.is_cpu else features
