"""Monitoring pre-training on held-out data."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.order import shuffled
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import WindowSampler
from atari_pb.models.backbones import evaluating
from atari_pb.progress import log
from atari_pb.training.learner import Learner
from atari_pb.training.metrics import Averages

MOST_WINDOWS = 4096
MOST_RANKED = 512
COLLAPSED_BELOW = 3.0


def effective_rank(features: Tensor) -> float:
    """Return exp(entropy(p)), where p is the centred features' normalised singular values, or 0 for equal samples."""
    features = features.cpu().double().flatten(1)
    centred = features - features.mean(0)
    if centred.norm() <= 1e-5 * features.norm():
        return 0.0
    singular = torch.linalg.eigvalsh(centred @ centred.T).clamp(min=0).sqrt()
    return float(torch.special.entr(singular / singular.sum()).sum().exp())


class Monitor:
    """The held-out loss, in batches of the training size, and the effective rank of the backbone's feature maps.

    The samples and their augmentation are the same every time. Without held-out data, only the rank is measured.
    """

    def __init__(self, learner: Learner, held_out: Sequence[Slice]) -> None:
        self._learner = learner
        sampler = WindowSampler(held_out, learner.objective.window, learner.task, learner.sampler.games)
        self._held_out = len(sampler) > 0
        self._sampler = sampler if self._held_out else learner.sampler
        count = min(len(self._sampler), MOST_WINDOWS if self._held_out else MOST_RANKED)
        size = min(count, learner.spec.training.batch_size)
        self._numbers = shuffled(np.arange(count // size * size), len(self._sampler), 0, 0).reshape(-1, size)

    @torch.no_grad()
    def measure(self, progress: float) -> dict[str, float]:
        learner, metrics = self._learner, Averages()
        features: list[Tensor] = []
        with evaluating(learner.objective):
            for index, numbers in enumerate(self._numbers):
                pieces = learner.cut(self._sampler, numbers, range(len(numbers)))
                batches = learner.batches(pieces, ("held out", index), len(numbers), progress)
                if self._held_out:
                    metrics.add({"held_out_loss": learner.mean_loss(batches)})
                for batch in batches:
                    if sum(map(len, features)) < MOST_RANKED:
                        with learner.hardware.autocast():
                            features.append(learner.objective.backbone(batch.stack(0) / 255).cpu())
        rank = effective_rank(torch.cat(features)[:MOST_RANKED])
        if rank < COLLAPSED_BELOW:
            log(f"warning: the features have collapsed: their effective rank is {rank:.1f}. Try a lower lr.")
        return metrics.read() | {"effective_rank": rank, "collapsed": rank < COLLAPSED_BELOW}
