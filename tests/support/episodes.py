"""Made-up episodes as npz files, and studies of them."""

from pathlib import Path

import numpy as np

from atari_pb import open_slice
from atari_pb.specs.validation import merged
from tests.support.jobs import make_here, workflow


def episode(rows, seed=0, ended=True):
    """Of Breakout, with T + 1 frames."""
    rng = np.random.default_rng(seed)
    return {
        "observations": rng.integers(256, size=(rows + 1, 12, 12), dtype=np.uint8).repeat(7, 1).repeat(7, 2),
        "actions": rng.integers(4, size=rows),
        "rewards": rng.integers(-1, 5, size=rows).astype(float),
        "terminals": (np.arange(rows) == rows - 1) & ended,
    }


def save(name, arrays, save=np.savez_compressed, **changes):
    """A change to None drops the key."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    save(name, **{key: values for key, values in (arrays | changes).items() if values is not None})


def plan(dataset=None, **settings):
    """Each call stands for a new start of the workflow, in the working folder."""
    entry = dataset or {}
    if "policy" not in entry:
        entry = {"location": "mine"} | ({} if "layout" in entry else {"layout": "npz", "actions": "minimal"}) | entry
    own = {"datasets": {"mine": entry}, "pretrain": {"dataset": "mine"}, "model": {"backbone": "tiny_cnn"}}
    return workflow("results", **merged(own, settings))


def encoder(planner):
    return planner.study.runs[-1].encoder


def pretraining_slices(planner, role="slices"):
    return [open_slice(make_here(planner, job)) for job in encoder(planner).inputs[role]]


def imported(dataset=None, **settings):
    (piece,) = pretraining_slices(plan(dataset, **settings))
    return piece
