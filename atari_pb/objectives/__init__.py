"""One file per pre-training objective. These names are all that an objective of your own needs."""

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.losses import classify, info_nce

__all__ = ["Batch", "Loss", "Objective", "Parts", "Targets", "Window", "classify", "info_nce"]
