"""A frozen backbone's features for augmented views of every demonstration."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from atari_pb.data.augmentation import draw_views, in_views, to_device
from atari_pb.models.torch_seed import seed_torch
from atari_pb.progress import Progress
from atari_pb.scenarios.feature_cache import FeatureCache, FrameCache, MemoryBudget
from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.scenarios.offline_bc.demonstrations import Demonstrations
from atari_pb.training.frozen import FrozenEncoder
from atari_pb.training.resume import stop_if_asked
from atari_pb.training.workspace import Workspace

_DRAWN_AT_ONCE = 128  # random draws are keyed by blocks of this size, whatever the size of a pass
_BLOCKS_ON_A_DEVICE = 8


class Views:
    """One cache of several runs' encoded views. New views are encoded on demand, and overwrite old views.

    `sources` has each run's demonstrations and augmentation seed. Runs with the same pair share their views.
    If augmentation is off and the encoder processes frames separately, each frame is encoded and stored once.
    """

    def __init__(
        self,
        spec: CloningSpec,
        sources: Sequence[tuple[Demonstrations, int]],
        encoder: FrozenEncoder,
        shape: tuple[int, int, int],
        workspace: Workspace,
        budget: MemoryBudget,
    ) -> None:
        self._spec, self._encoder, self._device = spec, encoder, workspace.hardware.device
        self._by_frame = encoder.apart and spec.augmentation.is_off
        sources = [(demonstrations, 0 if self._by_frame else seed) for demonstrations, seed in sources]
        self._kept, self._firsts, rows = spec.training.kept_views, dict[tuple[Demonstrations, int], int](), 0
        for source in dict.fromkeys(sources):
            self._firsts[source], rows = rows, rows + len(source[0].actions) * self._kept
        self._offsets = np.array([self._firsts[source] for source in sources])[:, None]
        where = shape, workspace.hardware, budget, workspace.spill_folder
        self.cache = FrameCache(self._frames(), *where) if self._by_frame else FeatureCache(rows, *where)
        self._first_views = dict.fromkeys(self._firsts, -1)

    def _frames(self) -> np.ndarray:
        """Return the frame indices of each cached stack, numbered from 0 without gaps."""
        tables = list[np.ndarray]()
        for demonstrations, _ in self._firsts:
            rows, first = demonstrations.sampler.stack_rows(), tables[-1].max() + 1 if tables else 0
            tables.append(first + np.unique(rows, return_inverse=True)[1].reshape(rows.shape))
        return np.concatenate(tables).repeat(self._kept, 0)

    def rows(self, numbers: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Return the cache indices of each run's samples."""
        return self._offsets + numbers * self._kept + views

    def encode_for(self, step: int) -> None:
        """Encode any views that are due at `step`. A batch that spans two epochs uses the first epoch's views."""
        settings = self._spec.training
        for source, held in self._first_views.items():
            epochs = step * settings.batch_size / len(source[0].actions)
            due = 0 if settings.cached_views or self._by_frame else math.floor(epochs / settings.view_epochs)
            if due != held:
                self._encode(*source, range(due, due + self._kept))
                self._first_views[source] = due

    def _encode(self, demonstrations: Demonstrations, seed: int, views: range) -> None:
        count = len(demonstrations.actions)
        size = _DRAWN_AT_ONCE * (1 if self._device.type == "cpu" else _BLOCKS_ON_A_DEVICE)
        progress = Progress("frames encoded", count)
        for first in range(0, count, size):
            numbers = np.arange(first, min(first + size, count))
            seed_torch(seed, views.start, first)  # for a user's encoder that samples
            for place, features in enumerate(self._features(demonstrations, seed, views, numbers)):
                self.cache.put(self._firsts[demonstrations, seed] + numbers * self._kept + place, features)
                stop_if_asked()
            progress.update(first + len(numbers))

    def _features(
        self, demonstrations: Demonstrations, seed: int, views: range, numbers: np.ndarray
    ) -> Iterator[Tensor]:
        if self._by_frame:
            yield self._encoder.of_stacks(demonstrations.sampler.gather(numbers).frames)
            return
        augmentation, count = self._spec.augmentation, len(demonstrations.actions)
        stacks, blocks = demonstrations.stacks(demonstrations.read(numbers)), numbers[::_DRAWN_AT_ONCE].tolist()
        for view in views:
            draws = [
                draw_views(augmentation, ("views", seed, at), view, min(_DRAWN_AT_ONCE, count - at)) for at in blocks
            ]
            yield self._encoder(in_views(stacks, augmentation, to_device(np.concatenate(draws), self._device)))
