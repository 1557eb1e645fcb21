"""Verdicts in `compare` and in the workflow's report."""

import io
import math

import numpy as np
import pandas as pd
import pytest

from atari_pb.cli import main
from atari_pb.report.collect import collect
from tests.support.studies import ONE_RUN, Project, study

pytestmark = pytest.mark.usefixtures("quick_starts")


def test_compare_tests_each_method_against_one_and_corrects_for_their_number(tmp_path, capsys):
    rng, gains = np.random.default_rng(0), {"base": 0, "good": 0.5, "bad": -0.5} | {f"same{n}": 0 for n in range(40)}
    rows = [
        [method, game, seed, level + gain + rng.normal(0, 0.1)]
        for method, gain in gains.items()
        for game, level in {"Boxing": 0.2, "Breakout": 0.5, "Krull": 0.9, "Pong": 0.4, "Alien": 0.7}.items()
        for seed in range(5)
    ]
    pd.DataFrame(rows, columns=["method", "game", "seed", "score"]).to_csv(path := tmp_path / "scores.csv", index=False)
    main(["compare", str(path), "--normalise-by", "none", "--versus", "BASE"])
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table.groupby("distribution").size().to_dict() == {"id": 42, "near_ood": 42, "all": 42}
    whole = table[table["distribution"] == "all"].set_index("method")
    assert whole["verdict"][whole["significant"]].to_dict() == {"good": "better", "bad": "worse"}
    assert whole["low"]["good"] < 0.5 < whole["high"]["good"] and whole["probability_of_improvement"]["bad"] == 0
    assert (whole["seeds_needed"].dropna() > 5).all() and whole["seeds_needed"][["good", "bad"]].isna().all()
    with pytest.raises(SystemExit, match="Did you mean 'base'"):
        main(["compare", str(path), "--normalise-by", "none", "--versus", "bass"])


@pytest.mark.slow
def test_a_named_report_with_checkpoints_leaves_the_main_one_alone(tmp_path):
    config = ONE_RUN | {"methods": ["random", "bc"], "method_settings": {"bc": {"epochs": 1, "keep_epochs": [0.5]}}}
    (project := Project(tmp_path, config)).run("results/tables/versus.csv", "results/figures/checkpoints.pdf")

    def main_report():
        folders = ("settings.json", "tables/*", "figures/*", "receipts/*/*")
        return {path: path.read_bytes() for pattern in folders for path in project.results.glob(pattern)}

    before = main_report()
    assert project.results / "figures" / "checkpoints.caption.tex" in before
    assert pd.read_csv(project.results / "tables" / "versus.csv")["Verdict"].dropna().tolist() == ["too few runs"] * 4
    Project(tmp_path, ONE_RUN | {"methods": ["random"], "report": {"name": "alone"}}).run()
    assert main_report() == before and not (project.results / "report.html").exists()
    assert pd.read_csv(project.results / "reports" / "alone" / "tables" / "scores.csv")["method"].tolist() == ["random"]
    assert (project.results / "reports" / "alone" / "report.html").exists()


@pytest.mark.parametrize(
    ("name", "shift", "expected"),
    [("random", 4, (0.007, math.hypot(0.077, 0.07))), ("random", 0, (0.007, 0.077)), ("blind", 4, (0, 0))],
)
def test_seeds_that_share_shifted_views_are_given_the_luck_of_those(tmp_path, name, shift, expected):
    own = {"games": {"finetune": ["Pong"]}, "offline_bc": {"augmentation": {"shift": shift}}}
    planned = study("open", methods=[name], paths={"results": str(tmp_path)}, **own)
    assert collect(planned, planned.runs).methods[name].luck == expected
