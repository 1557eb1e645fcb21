"""One run, as its job would make it."""

from atari_pb.scenarios.fine_tune import fine_tune_together
from atari_pb.training.workspace import Workspace


def fine_tune(spec, backbone, slices=(), workspace=None, encoder=None):
    return next(iter(fine_tune_together([spec], backbone, slices, [workspace or Workspace()], encoder)))
