"""Pre-training objectives, one per file, and the names needed to write a new objective or fine-tuning method.

In the objectives' formulas, o is a stack of frames, f the backbone, g the neck and h a head. A prime marks a moving
average. A "row" is one sample of a batch.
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
