"""Choose each objective's rate for the scale `open`: `python -m benchmarks.open_rates RESULTS`.

Each gets the same budget: three rates, each for an eighth of its training. The lowest held-out loss wins, unless
the features have collapsed. No score is looked at.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from atari_pb.config.loading import load_settings
from atari_pb.config.methods import resolve_methods
from atari_pb.files import read_tensor_header
from atari_pb.study.study import Study

ROOT = Path(__file__).parents[1]
RATES, SHARE = (3e-4, 1e-3, 3e-3), 1 / 8


def main(results: str) -> None:
    everything = load_settings(ROOT, {"scale": "open", "methods": load_settings(ROOT, {"scale": "paper"}).methods})
    trials = {
        method.name: {
            "epochs": SHARE * method.training.epochs,
            "stop_epoch": method.training.stop_epoch and SHARE * method.training.stop_epoch,
            "sweep": {"lr": RATES},
        }
        for method in resolve_methods(everything)
        if method.objective
    }
    config = {"scale": "open", "methods": [*trials], "method_settings": trials, "pretrain": {"checks": 1}}
    config["paths"] = {"results": results}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        print(json.dumps(config), file=file, flush=True)
        cores = str(len(os.sched_getaffinity(0)))
        subprocess.run(["snakemake", "encoders", "--cores", cores, "--configfile", file.name], cwd=ROOT, check=True)
    rows = [
        {
            "objective": method.name.rpartition("_lr")[0],
            "lr": method.training.lr,
            **read_tensor_header(job.path)["history"][-1],
        }
        for _, method, _, job in Study(load_settings(ROOT, json.loads(json.dumps(config)))).encoders
    ]
    losses = pd.DataFrame(rows).query("not collapsed").pivot(index="objective", columns="lr", values="held_out_loss")
    print(losses.assign(chosen=losses.idxmin(axis=1)).to_string())


if __name__ == "__main__":
    main(sys.argv[1])
