"""Pre-training objectives, one per file, and the names needed to write a new objective or fine-tuning method.

A "stack" is one observation of stacked frames, and a "row" is one sample of a batch. The "neck" maps the backbone's
feature map to a latent vector, and an "encoder" here is both together. In formulas, a_t is the action at step t.
"""

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.models.backbones import local_and_final
from atari_pb.models.precision import full_precision
from atari_pb.objectives.base import Loss, Objective, Parts, Targets, WholeBatchObjective
from atari_pb.objectives.finetuner import FineTuner
from atari_pb.objectives.losses import classify, info_nce
from atari_pb.suites.atari.games import MAX_ACTIONS

__all__ = [
    "MAX_ACTIONS",
    "Batch",
    "FineTuner",
    "Loss",
    "Objective",
    "Parts",
    "Targets",
    "WholeBatchObjective",
    "Window",
    "classify",
    "full_precision",
    "info_nce",
    "local_and_final",
]
