"""Time each stage beside its baseline, and write the table in docs/performance.md. Use an idle machine."""

import argparse
from importlib import import_module
from pathlib import Path

import torch

from atari_pb.progress import log
from benchmarks.table import with_rows

STAGES = (
    "download",
    "slices",
    "datasets",
    "heads",
    "finetuning",
    "finetuner",
    "views",
    "encoders",
    "playing",
    "open_data",
    "ppo",
    "recurrent_ppo",
    "sac",
    "sac_states",
    "compare",
    "report",
    "dag",
    "gpu",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}; by default all")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs" / "performance.md")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {unknown.pop()}")
    torch.set_flush_denormal(True)  # as in every job
    for stage in options.stages or STAGES:
        log(f"measuring {stage}")
        for row in import_module(f"benchmarks.{stage}").measure():
            print(row.line(), flush=True)
            options.page.write_text(with_rows(options.page.read_text(), [row]))


if __name__ == "__main__":
    main()
