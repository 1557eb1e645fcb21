"""A frozen backbone's features for augmented views of every demonstration."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import Draws, augment, to_device
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.progress import Progress
from atari_pb.scenarios.feature_cache import FeatureCache, check_cache_size
from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.seeding import derive_seed
from atari_pb.suites import TASKS
from atari_pb.training.workspace import Workspace

_ENCODED_AT_ONCE = 128


class Views:
    """The demonstrations' views, encoded over the last ones when first needed. Seeds that share them go in step."""

    def __init__(self, spec: CloningSpec, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> None:
        self._spec, self._backbone, self._workspace = spec, backbone, workspace
        settings, task = spec.training, TASKS[spec.emulator.game]
        self._seed = derive_seed("cloning", task.name, "shared" if settings.shared_views else spec.seed)
        unpack_gb = 0.0 if settings.cached_views else workspace.compute.unpack_gb
        self.sampler = WindowSampler(slices, Window(actions=1), task, unpack_gb=unpack_gb)
        self.actions = np.empty(len(self.sampler), np.int64)
        self._cache: FeatureCache | None = None
        self._first_view = -1

    def encode_for(self, step: int) -> None:
        """A batch that spans two epochs takes the views of the first."""
        settings = self._spec.training
        epochs = step * settings.batch_size / len(self.sampler)
        first_view = 0 if settings.cached_views else math.floor(epochs / settings.view_epochs)
        if first_view != self._first_view:
            self._encode(range(first_view, first_view + max(1, settings.cached_views)))
            self._first_view = first_view

    @torch.no_grad()
    def _encode(self, views: range) -> None:
        hardware, count = self._workspace.hardware, len(self.sampler)
        if self._cache is None:
            shape = feature_shape(self._backbone, TASKS[self._spec.emulator.game].observations)
            check_cache_size(self._backbone, count * len(views), shape, hardware.compute)
            self._cache = FeatureCache(count, len(views), shape, hardware, self._workspace.spill_folder)
        progress = Progress("frames encoded", count)
        for first in range(0, count, _ENCODED_AT_ONCE):
            numbers = np.arange(first, min(first + _ENCODED_AT_ONCE, count))
            windows = self.sampler.gather(numbers)
            self.actions[numbers] = windows.actions[:, 0]
            stacks = to_device(windows.frames, hardware.device).flatten(1, -3)
            draws = Draws(("views", self._seed, first), range(len(numbers)), len(numbers), hardware.device)
            seed_torch(self._seed, views.start, first)  # for a user's encoder that samples
            with hardware.autocast():
                features = [self._backbone(augment(stacks, self._spec.augmentation, draws, view)) for view in views]
            self._cache.put(first, torch.stack(features, 1))
            progress.update(first + len(numbers))

    def get(self, numbers: np.ndarray, views: np.ndarray) -> Tensor:
        assert self._cache is not None
        return self._cache.get(numbers, views)

    def release(self) -> None:
        self._cache, self._first_view = None, -1
