"""Test which games need vision, by a fixed rule.

`python -m benchmarks.open_games RESULTS [GAME ...]` scores `blind` and the end-to-end CNN at the scale `open`,
in those games or in all that have shipped logs. A game takes about three minutes of one core.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import atari_pb
from atari_pb.config.loading import load_settings, shipped_workflow
from atari_pb.scenarios.open_data import SHIPPED
from atari_pb.scenarios.open_data.action_log import read_log
from atari_pb.scenarios.open_data.starts import start_rows
from atari_pb.scenarios.run_file import read_run
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import Study

MOST_BLIND, LEAST_LEAD, FEWEST_REWARDS, FEWEST_STANDARD_ERRORS = 0.3, 0.2, 20, 3
SEEDS = {"blind": [0, 1, 2], "e2e_cnn": [0]}


def signal(study: Study, task: Task) -> tuple[int, float]:
    """How many rewards the demonstrator got in the segments, and its lead over a random agent in standard errors."""
    normaliser, play = study.normalisers[task], study.settings.play
    assert normaliser.random and play.segments
    (reference,) = normaliser.references
    demonstrator, random = (read_run(job.path)["episodes"] for job in (reference, normaliser.random))
    log = read_log(dict(reference.spec)["logs"][0].path(study.site.data))
    segments = zip(start_rows(log, play.episodes), demonstrator, strict=True)
    rewards = sum(np.count_nonzero(log.points[row : row + segment["length"]]) for row, segment in segments)
    leads = np.array([one["score"] - other["score"] for one, other in zip(demonstrator, random, strict=True)])
    return int(rewards), float(leads.mean() / leads.std(ddof=1) * np.sqrt(len(leads)))


def judged(games: pd.DataFrame) -> pd.DataFrame:
    measurable = (games["rewards"] >= FEWEST_REWARDS) & (games["standard_errors"] >= FEWEST_STANDARD_ERRORS)
    needs_eyes = (games["blind"] <= MOST_BLIND) & (games["e2e_cnn"] - games["blind"] >= LEAST_LEAD)
    return games.assign(belongs=measurable & needs_eyes)


def measure(results: Path, games: list[str]) -> pd.DataFrame:
    paths = {"results": str(results)}
    study = Study(load_settings(shipped_workflow(), {"scale": "open", "games": {"finetune": games}, "paths": paths}))
    scores = pd.concat(
        atari_pb.evaluate(name, scale="open", games=games, seeds=seeds, baselines=[], paths=paths).scores
        for name, seeds in SEEDS.items()
    )
    table = scores.pivot_table("normalized", ["distribution", "game"], "method")
    table[["rewards", "standard_errors"]] = [signal(study, Task(game)) for _, game in table.index]
    return judged(table)


if __name__ == "__main__":
    found = measure(Path(sys.argv[1]), sys.argv[2:] or sorted(path.name for path in SHIPPED.iterdir()))
    print(found.round(2).to_string(), found.groupby("distribution")["belongs"].sum().to_string(), sep="\n\n")
