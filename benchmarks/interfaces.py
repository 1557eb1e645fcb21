"""What each interface costs by itself: its processor time in a small and a large study whose runs are made up."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from atari_pb.config.loading import load_settings
from atari_pb.files import read_json, sealed, write_json
from atari_pb.report.reports import Reports
from atari_pb.study.study import Study
from benchmarks import ROOT
from benchmarks.evaluating import usage
from tests.support.made_up import make_up

_BASE = {"scale": "paper", "scenarios": ["offline_bc"], "ablations": [], "mode_change": {"games": []}, "baselines": []}
STUDIES: dict[str, dict[str, Any]] = {
    "small": _BASE | {"methods": ["atc"], "games": {"finetune": ["Pong"]}},
    "large": _BASE | {"methods": ["random", "curl", "mae", "siammae", "atc", "r3m", "bc", "spr", "idm", "dt"]},
}
_SIZES = {"parameters": 1, "input": [4, 84, 84], "features": [2048, 6, 6], "head_parameters": 1}
_READ = "import atari_pb, json; config = json.load(open('config.json'));"
_CLI = ["-c", "from atari_pb.cli import main; main()"]
COMMANDS = {
    "evaluate": ["-c", f"{_READ} atari_pb.evaluate('atc', **config).save('result.json')"],
    "load_result": ["-c", "import atari_pb; print(atari_pb.load_result('result.json'))"],
    "pretrain": ["-c", f"{_READ} del config['methods']; atari_pb.pretrain('atc', **config)"],
    "snakemake -n": ["-m", "snakemake", "-n", "--snakefile", str(ROOT / "Snakefile"), "--configfile", "config.json"],
    "status": [*_CLI, "status", "--configfile", "config.json"],
}


def main() -> None:
    for size, config in STUDIES.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "config.json").write_text(json.dumps(config))
            study = Study(load_settings(ROOT, config | {"paths": {"results": str(folder / "results")}}))
            make_up(Reports(study))
            for path in {run.job.path for run in study.runs}:  # as a real run has them, so that no encoder is opened
                run = {key: value for key, value in read_json(path).items() if key != "checksum"}
                write_json(path, sealed(run | {"sizes": _SIZES}))
            out = ["--out", "board"] if size == "large" else []
            for interface, words in (COMMANDS | {"leaderboard": [*_CLI, "leaderboard", *out]}).items():
                used = usage([sys.executable, *words], folder)
                print(f"{interface}, {size} ({len(study.runs):,} runs): {used.seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
