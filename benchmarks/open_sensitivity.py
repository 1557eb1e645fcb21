"""Test that the open benchmark's score follows the encoder: `python -m benchmarks.open_sensitivity RESULTS`.

It scores BC after three lengths of pre-training, with other seeds, and with blurred input. That takes two hours of
one core from nothing. The figure of the three lengths is saved in RESULTS.
"""

import sys
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import atari_pb
from atari_pb.statistics.aggregates import aggregates

EPOCHS, OTHER_SEEDS, BLUR_STDS = [0.4375, 1.1667, 3.5], [3, 4, 5], [2, 8]


class Blurred(nn.Module):
    """BC's encoder behind a Gaussian blur, whose standard deviation is in pixels."""

    def __init__(self, std: float) -> None:
        super().__init__()
        pixels = torch.arange(84.0)
        self.blur = nn.Buffer((-((pixels[:, None] - pixels) ** 2) / (2 * std**2)).softmax(1))
        self.encoder = atari_pb.load_encoder("open:bc")

    def forward(self, stacks: Tensor) -> Tensor:
        return self.encoder(self.blur @ stacks @ self.blur.T)


def spread(scores: Any) -> float:
    """The standard deviation of the IQM between scorings with three seeds, from all ways to halve six seeds."""
    by_seed = scores.pivot(index="game", columns="seed", values="normalized")
    halves = ((by_seed[list(half)], by_seed.drop(columns=list(half))) for half in combinations(by_seed.columns, 3))
    gaps = [np.subtract(*(aggregates(each.to_numpy().ravel())[0] for each in pair)) for pair in halves]
    return float(np.sqrt(np.mean(np.square(gaps)) / 2))


def main(results: Path) -> None:
    common: dict[str, Any] = {"scale": "open", "paths": {"results": results}}
    lengths = atari_pb.evaluate({"BC": {"like": "bc", "sweep": {"epochs": EPOCHS}}}, baselines=["random"], **common)
    lengths.plot_sweep(results / "open_lengths.png")
    longest = lengths.scores["method"].iloc[-1]
    print(lengths, lengths.versus(longest).loc["all"].to_string(), sep="\n")
    same_weights: dict[str, Any] = {"baselines": ["bc"], "report": {"encoder_luck": [0, 0]}}
    blurred = atari_pb.evaluate({f"blur {std}": Blurred(std) for std in BLUR_STDS}, **same_weights, **common)
    print(blurred, blurred.versus("bc").to_string(), blurred.diagnostics.to_string(), sep="\n")
    again = atari_pb.evaluate(atari_pb.load_encoder("open:bc"), seeds=OTHER_SEEDS, baselines=[], **common)
    six = pd.concat([lengths.scores[lengths.scores["method"] == longest], again.scores], ignore_index=True)
    iqms = six.groupby(six["seed"].isin(OTHER_SEEDS))["normalized"].apply(lambda each: aggregates(each.to_numpy())[0])
    print(f"IQMs with two sets of seeds {iqms.round(3).tolist()}, standard deviation {spread(six):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
