"""One file per pre-training objective. These names are all that your own objective or fine-tuning method needs."""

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
