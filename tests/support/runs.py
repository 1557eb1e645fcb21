"""Runs, as their job would make them."""

from atari_pb.scenarios.fine_tune import fine_tune_together
from atari_pb.training.workspace import Workspace


def outcomes(specs, backbone, slices, workspaces, encoder=None):
    """Each run's result or error, in their order. `slices` may have those of several games."""
    own = [[piece for piece in slices if piece.game == spec.emulator.game] or slices for spec in specs]
    found = dict(fine_tune_together(specs, backbone, own, workspaces, encoder))
    return [found[number] for number in range(len(specs))]


def fine_tune_all(*given):
    results = outcomes(*given)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def fine_tune(spec, backbone, slices=(), workspace=None, encoder=None):
    return fine_tune_all([spec], backbone, slices, [workspace or Workspace()], encoder)[0]
