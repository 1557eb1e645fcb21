"""Choose learning rates for the scale `open`: `python -m benchmarks.open_rates RESULTS METHOD ...`.

An objective trains at three rates, each on an eighth of its samples. One head then clones each ID game as the
protocol does, and the highest mean accuracy on the validation log wins. If that is at the edge, the next rate is
tried too. Neither the logs that score nor an OOD game is looked at.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

import atari_pb
from atari_pb.config.loading import load_settings
from atari_pb.config.methods import resolve_methods
from benchmarks import ROOT

RATES, BEYOND, SHARE = (1e-3, 3e-3, 1e-2), {1e-3: 3e-4, 1e-2: 3e-2}, 1 / 8


def validated(entries: Mapping[str, Any], results: str) -> pd.DataFrame:
    """Return each method's mean diagnostics on the validation log. Every run must play, so it plays two segments."""
    settings = load_settings(ROOT, {"scale": "open"})
    assert settings.play.segments
    run = settings.play.segments.validation_run
    scores = atari_pb.evaluate(
        entries,
        scale="open",
        games=settings.games.pretrain,
        seeds=[0],
        baselines=[],
        offline_bc={"held_out_run": run},
        play={"episodes": 2, "segments": {"run": run}},
        paths={"results": results},
    ).scores
    return scores.groupby("method")[["held_out_accuracy", "effective_rank", "pretraining_loss"]].mean()


def accuracies(rates: Mapping[str, Sequence[float]], results: str) -> pd.DataFrame:
    """Return a table of validation accuracies, by objective and learning rate."""
    methods = resolve_methods(load_settings(ROOT, {"scale": "open", "methods": [*rates]}))
    entries = {
        f"{each.name}_{rate}": {"like": each.name, "epochs": SHARE * each.training.epochs, "lr": rate}
        for each in methods
        for rate in rates[each.name]
    }
    found = validated(entries, results)["held_out_accuracy"]
    return pd.DataFrame({name: {rate: found[f"{name}_{rate}"] for rate in rates[name]} for name in rates}).T


def main(results: str, *names: str) -> None:
    best = accuracies(dict.fromkeys(names, RATES), results).idxmax(axis=1)
    rates = {name: sorted({*RATES, BEYOND.get(best[name], best[name])}) for name in names}
    table = accuracies(rates, results).sort_index(axis=1)
    print(table.round(3).assign(chosen=table.idxmax(axis=1)).to_string())
    print(f"random {validated({'random': 'random'}, results)['held_out_accuracy'].item():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
