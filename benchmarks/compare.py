"""`atari-pb compare` as a new process, on synthetic scores in 65 games, and its intervals beside rliable's."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from atari_pb.cli import main
from atari_pb.compare.normalising import BOOTSTRAP_REPS
from atari_pb.report.results import CELL, Results
from atari_pb.statistics.aggregates import aggregates
from atari_pb.suites.atari.games import GAMES
from benchmarks.measuring import in_new_process, megabytes, seconds
from benchmarks.table import Row

ROWS = 3000
BOUNDS = ["iqm_low", "optimality_gap_low", "iqm_high", "optimality_gap_high"]


def made_up(rows: int, seeds: int = 3) -> pd.DataFrame:
    """As many methods in all 65 games as fill the rows."""
    runs = ((f"m{method}", game, seed) for method in itertools.count() for game in GAMES for seed in range(seeds))
    scores = pd.DataFrame(itertools.islice(runs, rows), columns=["method", "game", "seed"])
    games = [GAMES[name] for name in scores["game"]]
    low, high = np.sort([(game.random_score, game.reference_score) for game in games]).T
    normalised = np.random.default_rng(0).normal(0.6, 0.4, rows)
    return scores.assign(
        score=(low + normalised * (high - low)).round(4),
        normalized=normalised,
        distribution=[game.distribution for game in games],
        scenario="offline_bc",
        variant="main",
        pretrain_seed=0,
    )


def rliables_intervals(scores: pd.DataFrame, reps: int) -> np.ndarray:
    from rliable.library import get_interval_estimates

    found = []
    for _, runs in scores.groupby(CELL, sort=False):
        np.random.seed(0)
        table = {"": runs.pivot(index="seed", columns="game", values="normalized").to_numpy()}
        found.append(get_interval_estimates(table, lambda sample: aggregates(sample.ravel()), reps=reps)[1][""].ravel())
    return np.array(found)


def _command(path: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        main(["compare", str(path)])
    return megabytes("VmHWM")


def _cost(scores: pd.DataFrame) -> tuple[float, float]:
    """The seconds and the peak megabytes of the command in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        path, peak = Path(folder) / "scores.csv", []
        scores[["method", "game", "seed", "score"]].to_csv(path, index=False)
        return seconds(lambda: peak.append(in_new_process(_command, path))), peak[0]


def measure() -> Iterator[Row]:
    scores, theirs = made_up(ROWS), []
    rliables_intervals(scores[:9], reps=10)  # its import is not counted
    baseline = seconds(lambda: theirs.append(rliables_intervals(scores, BOOTSTRAP_REPS)))
    results = Results(scores, {}, "", reps=BOOTSTRAP_REPS)
    summary = seconds(lambda: results.summary)
    np.testing.assert_allclose(results.summary[BOUNDS], theirs[0], rtol=1e-12)
    yield Row("bootstrap intervals", f"{summary:.2f} s", f"{baseline:.1f} s", baseline / summary)
    for shape, rows, seeds in (
        ("3,000 scores", ROWS, 3),
        ("100x the methods", 100 * ROWS, 3),
        ("100x the seeds", 100 * ROWS, 300),
    ):
        taken, memory = _cost(made_up(rows, seeds))
        yield Row(f"`compare`, {shape}", f"{taken:.1f} s, {memory:,.0f} MB")
