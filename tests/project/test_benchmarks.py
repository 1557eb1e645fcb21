"""That the benchmarks work, and not how fast anything is."""

import math

import pandas as pd
import pytest
import torch

from benchmarks import gpu, view_price
from benchmarks.heads import Step
from benchmarks.table import END, START, Row, with_rows
from tests.support.studies import study


def test_a_row_replaces_its_own_line_and_its_ratio_is_never_rounded_up():
    page = with_rows(f"before\n{START}{END}after\n", [Row("a", "1 s", "9 s", 9), Row("b", "1 s")])
    lines = with_rows(page, [Row("a", "2 s", "9 s", 4.509)]).splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert lines[5:-3] == ["| a | 2 s | 9 s | 4.5x |", "| b | 1 s |  |  |"]


@pytest.mark.slow
def test_the_heads_baseline_gives_the_same_gradient():
    step = Step()
    torch.testing.assert_close(step.gradient(plain=False), step.gradient(plain=True))


@pytest.mark.slow
def test_the_gpu_benchmark_runs_as_far_as_a_cpu_allows(monkeypatch):
    compiled = []
    monkeypatch.setattr(gpu.Hardware, "configure_process", lambda hardware: None)
    monkeypatch.setattr(torch, "compile", lambda call: compiled.append(call) or call)
    rows = list(gpu.compare(study(compute={"device": "cpu"}).settings, steps=1, rows=20))
    assert (len(rows), len(compiled)) == (7, 2)


def test_the_gpu_benchmark_divides_each_setting_by_its_own_baseline(monkeypatch):
    slower = {"precision": 2, "channels_last": 3, "fused_optimiser": 5, "prefetch": 7, "compile": 0.25}
    monkeypatch.setattr(gpu, "windows_per_second", lambda *_, **changes: 420 / math.prod(map(slower.get, changes)))
    assert [row.ratio for row in gpu.compare(study(compute={"device": "cpu"}).settings)] == [210, 2, 3, 5, 7, 3, 4]


def test_the_price_of_views_pairs_runs_by_game_and_seed():
    fresh = {("Pong", 0): 0.1, ("Pong", 1): 0.9, ("Boxing", 0): 0.4, ("Boxing", 1): 0.4}
    rows = [("main", *run, score) for run, score in fresh.items()]
    rows += [("views4", *run, score - (0.1 if run[0] == "Pong" else 0.3)) for run, score in reversed(fresh.items())]
    found = view_price.prices(pd.DataFrame(rows, columns=["variant", "game", "seed", "normalized"]))
    assert list(found.loc["views4"]) == pytest.approx([0.25, -0.2, -0.2, -0.2, 0.4])
    with pytest.raises(SystemExit, match="no partner"):
        view_price.prices(pd.DataFrame(rows[:-1], columns=["variant", "game", "seed", "normalized"]))
