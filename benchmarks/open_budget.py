"""Find the epochs that take each objective as long as BC's at the scale `open`, which is about 30 minutes of one core.

`python -m benchmarks.open_budget DATA [METHOD ...]` trains each for a few seconds. DATA is a folder for the slices.
"""

import re
import sys
import tempfile
from pathlib import Path

import atari_pb
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.config.loading import load_settings
from atari_pb.config.methods import Method, resolve_methods
from benchmarks import ROOT

SHARE = 1 / 150


def samples_a_second(method: Method, data: str) -> float:
    with tempfile.TemporaryDirectory() as results:
        brief = {"like": method.name, "epochs": SHARE * method.training.epochs}
        atari_pb.pretrain(brief, scale="open", pretrain={"held_out": None}, paths={"results": results, "data": data})
        (log,) = Path(results).glob(f"logs/encoders/{method.stem}-*.log")
        return float(re.findall(r"\(([\d.]+)/s", log.read_text())[-1]) * method.training.batch_size


if __name__ == "__main__":
    names = ["bc", *(sys.argv[2:] or (name for name, each in BUILT_IN.items() if each.objective))]
    methods = resolve_methods(load_settings(ROOT, {"scale": "open", "methods": names}))
    speeds = {method.name: samples_a_second(method, sys.argv[1]) for method in methods}
    for name, speed in speeds.items():
        print(f"{name}: {speed:,.0f} samples a second, {methods[0].training.epochs * speed / speeds['bc']:.2g} epochs")
