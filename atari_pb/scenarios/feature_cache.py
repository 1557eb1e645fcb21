"""A frozen backbone's features for a few augmented views of each observation, computed once."""

import math
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.augmentation import to_device
from atari_pb.progress import log
from atari_pb.training.devices import Hardware


class FeatureCache:
    """Half-precision features. They fill the device's budget, then memory's, and then a file in `spill_folder`."""

    def __init__(
        self, items: int, views: int, shape: tuple[int, ...], hardware: Hardware, spill_folder: Path | None = None
    ) -> None:
        self._device, self._shape = hardware.device, shape
        item_bytes = 2 * views * math.prod(shape)
        device_gb = 0.0 if self._device.type == "cpu" else hardware.compute.cache_device_gb
        on_device = min(items, int(device_gb * 1e9 // item_bytes))
        in_memory = min(items - on_device, int(hardware.compute.cache_memory_gb * 1e9 // item_bytes))
        on_disk = items - on_device - in_memory
        self._tiers = [
            (0, torch.empty(on_device, views, *shape, dtype=torch.float16, device=self._device)),
            (on_device, torch.empty(in_memory, views, *shape, dtype=torch.float16)),
        ]
        if on_disk:
            log(f"{on_disk * item_bytes / 1e9:.1f} GB of cached features go to disk")
            self._tiers.append((on_device + in_memory, _on_disk((on_disk, views, *shape), spill_folder)))
        self._tiers = [(first, tier) for first, tier in self._tiers if len(tier)]

    def put(self, first_item: int, features: Tensor) -> None:
        """Store (items, views, ...) features for consecutive items."""
        for first, tier in self._tiers:
            low, high = max(first_item, first), min(first_item + len(features), first + len(tier))
            if low < high:
                tier[low - first : high - first] = features[low - first_item : high - first_item]

    def get(self, items: np.ndarray, views: np.ndarray) -> Tensor:
        if len(self._tiers) == 1:
            return self._read(self._tiers[0][1], items, views).float()
        features = torch.empty(len(items), *self._shape, dtype=torch.float16, device=self._device)
        for first, tier in self._tiers:
            rows = np.flatnonzero((first <= items) & (items < first + len(tier)))
            features[to_device(rows, self._device)] = self._read(tier, items[rows] - first, views[rows])
        return features.float()

    def _read(self, tier: Tensor, items: np.ndarray, views: np.ndarray) -> Tensor:
        places = to_device(items * tier.shape[1] + views, tier.device)
        return tier.flatten(0, 1).index_select(0, places).to(self._device)


def _on_disk(shape: tuple[int, ...], folder: Path | None) -> Tensor:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    # The file has no name, so not even a kill leaves it behind.
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is an error here, and a crash once it is mapped
            try:
                os.posix_fallocate(file.fileno(), 0, 2 * math.prod(shape))
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(folder or tempfile.gettempdir())) from None
        return torch.from_numpy(np.memmap(file, np.float16, "w+", shape=shape))
