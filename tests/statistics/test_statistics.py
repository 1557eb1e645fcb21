import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from rliable import library, metrics

from atari_pb.models.backbones import seeded_backbone
from atari_pb.report.drawing.eigencam import eigencam
from atari_pb.report.misleading import reasons
from atari_pb.report.published import published_results
from atari_pb.report.results import CELL, PlotStyle, Results
from atari_pb.statistics import intervals as statistics
from atari_pb.statistics.aggregates import aggregates, improvement, normalise
from atari_pb.statistics.correlation import pearson, rank_correlation
from atari_pb.statistics.estimates import mean_of
from atari_pb.statistics.intervals import intervals
from atari_pb.suites.atari.games import GAMES, OBSERVATIONS
from atari_pb.training.probes import area_under_curve, probe
from tests.support.studies import cpu, teacher_slice

RNG = np.random.default_rng(0)


def test_normalising_follows_appendix_d():
    assert normalise(15, random=10, reference=30) == 0.25
    assert normalise(15, random=30, reference=10) == 0.25
    assert [normalise(score, 0, 0) for score in (-5, 0, 100)] == [0, 0, 1]
    assert np.isnan(normalise(np.nan, 0, 0))


def test_the_papers_aggregates_come_back_from_its_per_game_scores():
    paper = published_results()
    ours = paper.on_games(GAMES).by_cell
    whole = [
        cell
        for cell in paper.by_cell
        if cell in ours and ours[cell].games == {"id": 50, "near_ood": 10, "far_ood": 5}[cell[1]]
    ]
    gaps = {cell: ours[cell].optimality_gap - paper.by_cell[cell].optimality_gap for cell in whole}
    gaps = {cell: gap for cell, gap in gaps.items() if not np.isnan(gap)}
    # The paper's are over single seeds and ours over their means, so a seed above the reference lowers ours.
    assert max(gaps.values()) < 0.0005
    ood = [gap for cell, gap in gaps.items() if cell[1] != "id"]
    assert (len(ood), sum(abs(gap) <= 0.0005 for gap in ood)) == (91, 75)
    assert max(abs(ours[cell].iqm - paper.by_cell[cell].iqm) for cell in whole) < 0.06


@given(st.integers(1, 5), st.integers(1, 9))
def test_aggregates_equal_rliables(seeds, games):
    scores = np.random.default_rng(seeds * games).normal(0.5, 1, (seeds, games))
    expected = [metrics.aggregate_iqm(scores), metrics.aggregate_optimality_gap(scores)]
    assert aggregates(scores.ravel()) == pytest.approx(expected)


def test_intervals_are_rliables_and_repeat():
    scores = RNG.normal(size=(1, 3, 8))
    np.random.seed(0)
    expected = library.get_interval_estimates(
        {"a": scores[0]}, lambda s: np.array([metrics.aggregate_iqm(s)]), reps=300
    )[1]["a"]
    assert intervals(scores, 300)[:, 0] == pytest.approx(expected[:, 0])
    assert np.array_equal(intervals(scores, 300), intervals(scores, 300))
    assert intervals(scores[:, :2], 300) is None


def summarise(runs, reps):
    """The summary's columns from `iqm` on."""
    return list(bootstrapped(runs.assign(**dict.fromkeys(CELL, "a")), reps).summary.iloc[0, len(CELL) :])


def bootstrapped(runs, reps):
    return Results(runs, {name: PlotStyle(name, "other") for name in runs["method"]}, "", reps=reps, bootstrap=True)


def runs_of(scores, method="a", encoder=0):
    """From each game's scores."""
    cell = {"scenario": "offline_bc", "distribution": "id", "variant": "main", "method": method}
    return pd.DataFrame(
        cell | {"game": game, "seed": seed, "pretrain_seed": encoder, "normalized": score}
        for game, own in enumerate(scores)
        for seed, score in enumerate(own)
    )


def test_every_cell_of_a_summary_gets_rliables_intervals_in_blocks_of_any_size(monkeypatch):
    monkeypatch.setattr(statistics, "_DRAWS_AT_ONCE", 700)
    monkeypatch.setattr(statistics, "_SCORES_IN_CACHE", 100)
    rng = np.random.default_rng(1)
    tables = {"a": rng.normal(size=(3, 7)), "b": rng.normal(size=(5, 4)), "c": rng.normal(size=(3, 7))}
    scores = pd.concat(runs_of(table.T, name) for name, table in tables.items()).sample(frac=1, random_state=0)
    for cell, row in bootstrapped(scores, 101).by_cell.items():
        np.random.seed(0)
        expected = library.get_interval_estimates(
            {"": tables[cell[3]]},
            lambda s: np.array([metrics.aggregate_iqm(s), metrics.aggregate_optimality_gap(s)]),
            reps=101,
        )[1][""]
        found = [[row.iqm_low, row.optimality_gap_low], [row.iqm_high, row.optimality_gap_high]]
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_games_with_unequal_seeds_are_resampled_each_by_itself():
    rng = np.random.default_rng(2)
    games = [rng.normal(mean, 0.3, seeds) for mean, seeds in ((0, 3), (0.5, 7), (2, 4))]
    samples = np.hstack([rng.choice(scores, (20_000, len(scores))) for scores in games])
    alike = samples.repeat([28] * 3 + [12] * 7 + [21] * 4, axis=1)  # 84 runs a game
    expected = np.percentile(np.sort(alike)[:, 56:-56].mean(1), [2.5, 97.5])  # 2 of 9, as with three seeds in each
    assert summarise(runs_of(games), 20_000)[1:3] == pytest.approx(expected, abs=0.01)
    assert np.isnan(summarise(runs_of([games[0][:2], games[1]]), 100)[1])
    unlike = pd.concat([runs_of(games), runs_of(games[::-1], encoder=1)])
    assert np.isnan(summarise(unlike, 100)[1])


@given(st.lists(st.tuples(st.lists(st.integers(-3, 3), min_size=3, max_size=3), st.integers(1, 4)), max_size=5))
def test_repeating_a_games_runs_changes_no_aggregate(games):
    games = [([0, 1, 5], 1), *games]
    table = np.array([scores for scores, _ in games], float).T
    found = summarise(runs_of([scores * times for scores, times in games]), 0)
    assert [found[0], found[3]] == pytest.approx(
        [metrics.aggregate_iqm(table), metrics.aggregate_optimality_gap(table)]
    )


@pytest.mark.parametrize("scores", [[1, 1, 1], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]])
def test_tied_scores_have_wide_intervals_in_the_bootstrap_and_as_raw_scores(scores):
    _, low, high, _, gap_low, gap_high, *_ = summarise(runs_of([scores]), 200)
    assert high - low > 0.1 < gap_high - gap_low
    assert np.ptp(mean_of(500.0 * np.array(scores), unit=500).interval()) > 50


def test_comparing_leaves_the_global_generator_alone_and_imports_little(tmp_path):
    (tmp_path / "a.json").write_text('{"Pong": [1, 2, 3]}')
    script = (
        "import sys, numpy as np; from atari_pb.cli import main; np.random.seed(1); main(['compare', sys.argv[1]]);"
        "assert np.random.rand() == np.random.RandomState(1).rand();"
        "assert not {'rliable', 'scipy.stats', 'matplotlib', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.json"], check=True, capture_output=True)


def test_several_encoders_are_resampled_first():
    # Seeds agree, and encoders score 0, 0 and 3 everywhere. Drawing the best three times has a chance of 1 in 27.
    scores = np.broadcast_to(np.array([0.0, 0, 3])[:, None, None], (3, 3, 20))
    assert intervals(scores, 5000)[:, 0].tolist() == [0, 3]


def test_a_missing_run_is_counted_and_is_no_zero():
    runs = pd.DataFrame({"game": "Pong", "pretrain_seed": 0, "seed": range(4), "normalized": [1, 2, 3, np.nan]})
    iqm, low, *_, finished, missing = summarise(runs, 100)
    assert (iqm, finished, missing) == (2, 3, 1)
    assert np.isnan(low)


def test_other_statistics_equal_their_references():
    first, second = RNG.integers(5, size=(2, 4, 6)).astype(float)
    assert improvement(list(first.T), list(second.T)) == pytest.approx(
        metrics.probability_of_improvement(first, second)
    )
    first, second = first.ravel(), second.ravel()
    reference = scipy.stats.pearsonr(first, second)
    assert pearson(first, second) == pytest.approx((reference.statistic, *reference.confidence_interval()), abs=1e-6)
    assert rank_correlation(first, second) == pytest.approx(scipy.stats.spearmanr(first, second).statistic)
    assert area_under_curve(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True])) == 0.75


def test_the_misleading_normalisers_are_found():
    flagged = {name for name, game in GAMES.items() if reasons(name, game.random_score, game.reference_score, "paper")}
    assert flagged >= {
        "Othello",
        "Skiing",
        "MontezumaRevenge",
        "Asteroids",
        "ElevatorAction",
        "PrivateEye",
        "Bowling",
        "TimePilot",
    }
    assert not flagged & {"Pong", "Breakout", "Freeway"}
    assert reasons("Freeway", 0, 26.3, "paper", held=21.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_eigencam_lights_up_the_object_whatever_its_sign(sign):
    features = RNG.normal(0, 0.01, (16, 6, 6))
    features[:, 2, 4] += sign * np.arange(16)
    heat = eigencam(features)
    assert heat[2, 4] == 1
    assert np.sort(heat.ravel())[-2] < 0.05
    assert not eigencam(np.ones((4, 6, 6))).any()


@pytest.mark.slow
def test_a_probe_beats_the_trivial_predictor_only_where_there_is_signal():
    piece, backbone = teacher_slice("Bowling", 700, epsilon=0).opened(), seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    found = probe(backbone, [piece], 700, cpu())
    assert found["action_accuracy"] > found["action_trivial"] + 0.15
    assert probe(backbone, [teacher_slice("Pong", 500, epsilon=1).opened()], 500, cpu())["action_accuracy"] < 0.3
