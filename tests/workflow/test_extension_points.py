"""A figure is one new file, and a suite or a scenario a file and a line, in a copy of the package."""

import os
import re
import shutil

import pytest

from tests.support.studies import ROOT, Project, read_csv

pytestmark = pytest.mark.slow

FIGURE = re.search(
    r"## Adding a figure.*?```python\n(.*?)```", (ROOT / "docs" / "contributing.md").read_text(), re.DOTALL
)[1]
TOYS = ROOT / "tests" / "toys"
ADDITIONS = [
    ("suites/toys.py", (TOYS / "suite.py").read_text(), "suites/__init__.py", 'toys="atari_pb.suites.toys:SUITE"'),
    (
        "scenarios/regression.py",
        (TOYS / "scenario.py").read_text(),
        "scenarios/__init__.py",
        'regression="atari_pb.scenarios.regression:REGRESSION"',
    ),
]


def test_the_workflow_learns_box_actions_from_colour_frames_and_draws_the_new_figure(tmp_path):
    package = shutil.copytree(ROOT / "atari_pb", tmp_path / "code" / "atari_pb")
    (package / "report" / "figures" / "by_seed.py").write_text(FIGURE)
    for file, text, registry, line in ADDITIONS:
        (package / file).write_text(text)
        lines = (package / registry).read_text().splitlines()
        start = next(number for number, each in enumerate(lines) if each.endswith("= Registry("))
        end = next(number for number in range(start, len(lines)) if lines[number] == ")")
        (package / registry).write_text("\n".join([*lines[:end], f"    {line},", *lines[end:]]))

    project = Project(tmp_path / "study")
    project.run(
        "results/figures/by_seed.png",
        "results/tables/scores.csv",
        env={"PYTHONPATH": os.fspath(package.parent)},
        methods=["random", "e2e_resnet"],
        scenarios=["regression"],
        games={"pretrain": ["Point"], "finetune": ["Point"]},
        regression={"steps": 400},
        play={"episodes": 5, "epsilon": 0},
    )
    row, end_to_end = read_csv(project.results / "tables" / "scores.csv")
    assert (row["scenario"], row["game"]) == ("regression", "Point")
    assert float(row["score"]) == pytest.approx(20)  # 2 for each of ten steps
    assert float(end_to_end["score"]) >= 16
    assert (project.results / "figures" / "by_seed.png").stat().st_size > 5000
