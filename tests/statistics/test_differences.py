"""Intervals and verdicts, against SciPy and against made-up scores whose truth is known."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from atari_pb.statistics.differences import Difference, holm
from atari_pb.statistics.estimates import Runs
from benchmarks.calibration import World, called_different, coverage

LUCK = (0.03, 0.1)


def runs(scores, luck=(0, 0)):
    """From (encoders, games, seeds)."""
    scores = np.array(scores, float)
    return Runs(scores.ravel(), *np.indices(scores.shape).reshape(3, -1)[:2], luck)


@pytest.mark.parametrize("seeds", [3, 8, 13])
def test_in_one_game_it_is_yuens_test(seeds):
    ours, theirs = np.random.default_rng(seeds).gamma(3, size=(2, seeds)) * [[1], [2]]
    expected, found = (
        stats.ttest_ind(ours, theirs, equal_var=False, trim=0.25),
        Difference(runs([[ours]]), runs([[theirs]])),
    )
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.estimate.interval() == pytest.approx(tuple(expected.confidence_interval()))
    assert found.improvement()[0] == pytest.approx(stats.mannwhitneyu(ours, theirs).statistic / seeds**2)


def test_only_the_games_of_both_count_and_their_levels_cancel():
    noise = np.array([-0.01, 0, 0.01])
    ours = runs([[level + 0.1 + noise for level in (0, 1, 2, 3, 50)]])
    found = Difference(ours, runs([[level + noise for level in (0, 1, 2, 3)]]))
    low, high = found.estimate.interval()
    assert found.estimate.value == pytest.approx(0.1) and 0.07 < low < high < 0.13
    chance, low, high = found.improvement()
    assert 0.7 < low < chance == 1 == pytest.approx(high)


def test_too_few_runs_or_a_missing_one_give_no_verdict_and_equal_scores_no_difference():
    for scores in ([[[1, 2]]], [[[1, 2, math.nan]]]):
        found = Difference(runs(scores), runs([[[0, 0, 0]]]))
        assert found.estimate.value == 1.5 and math.isnan(found.p_value) and math.isnan(found.estimate.interval()[0])
    assert Difference(runs([[[0.1] * 3]]), runs([[[0.1] * 3]])).p_value == 1


def by_game(*games):
    numbers = np.arange(len(games)).repeat([len(each) for each in games])
    return Runs(np.concatenate(games, dtype=float), np.zeros_like(numbers), numbers)


def test_more_seeds_in_an_easy_game_are_no_gain():
    easy, hard = [0.88, 0.9, 0.92], [0.08, 0.1, 0.12]
    found = Difference(by_game(easy * 3, hard), by_game(easy, hard))
    assert (found.estimate.value, found.p_value) == pytest.approx((0, 1))


def test_more_seeds_in_every_game_are_no_gain_though_the_iqm_then_trims_another_share():
    games = [level + np.array([-0.01, 0, 0.01]) for level in (0, 0, 0, 0.2, 5)]
    games[3] += 3
    found = Difference(by_game(*games), by_game(*(np.tile(each, 4) for each in games)))
    assert found.estimate.value > 0.1 and found.p_value > 0.05


DISCRETE = st.lists(st.sampled_from([0, 0.1, 1]), min_size=3, max_size=6)


@given(st.lists(st.tuples(DISCRETE, DISCRETE), min_size=1, max_size=3))
@example([([0] * 6, [1] * 6)] * 40)
def test_tied_scores_are_never_certain(games):
    ours, theirs = (by_game(*each) for each in zip(*games, strict=True))
    found = Difference(ours, theirs)
    assert 0 < found.p_value <= 1
    assert np.diff([*ours.intervals(), found.estimate.interval(), found.improvement()[1:]]).min() > 1e-4


def test_runs_that_all_tie_get_wilsons_interval_and_can_still_differ():
    wilson = stats.binomtest(0, 5).proportion_ci(method="wilson")
    assert by_game([0] * 5).iqm.interval()[1] == pytest.approx(wilson.high, abs=1e-6)
    assert Difference(by_game([1] * 5), by_game([0] * 5)).p_value < 0.01
    assert Difference(by_game([-21, -20, -20, -20, -19]), by_game([-21, -21, -21, -21, 15])).p_value > 0.5


@pytest.mark.parametrize("seeds", [(3, 3), (4, 4), (5, 5), (6, 6), (7, 7), (9, 9), (4, 5), (3, 10), (4, 20), (3, 30)])
def test_with_scores_of_0_or_1_the_exact_rate_of_false_verdicts_is_low(seeds):
    wins = np.array(list(product(*(range(count + 1) for count in seeds))))
    pairs = ([by_game(np.arange(count) < won) for count, won in zip(seeds, each, strict=True)] for each in wins)
    called = np.array([Difference(*pair).p_value < 0.05 for pair in pairs])
    assert max(stats.binom.pmf(wins, seeds, chance).prod(1) @ called for chance in np.linspace(0, 1, 41)) <= 0.07


def test_holms_correction():
    assert holm([0.01, math.nan, 0.04, 0.03, 0.9]) == pytest.approx([0.04, math.nan, 0.09, 0.09, 0.9], nan_ok=True)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.slow
def test_equal_methods_are_seldom_called_different(seeds):
    assert called_different(19, seeds, 600) <= 0.07
    assert (
        called_different(19, seeds, 600, luck=LUCK, assumed=LUCK) <= 0.07 < called_different(19, seeds, 200, luck=LUCK)
    )
    assert called_different(5, seeds, 600, encoders=3, luck=(0.1, 0.1)) <= 0.07
    assert called_different(19, seeds, 200, gain=0.15) > 0.8
    assert called_different(5, seeds, 200, kind="ties", more=3) <= 0.07


@pytest.mark.slow
def test_at_three_seeds_the_intervals_hold_where_the_bootstraps_do_not():
    ours, bootstrap, improvement = coverage(5, 3, 300)
    assert bootstrap < 0.9 < 0.93 <= min(ours, improvement)


def test_the_seeds_that_it_asks_for_settle_the_case():
    world = World(19)
    first = next(
        each
        for _ in range(500)
        if abs((each := Difference(world.runs(3, gain=0.06), world.runs(3))).estimate.value - 0.06) < 0.002
    )
    seeds, encoders = first.seeds_needed()
    assert seeds > 3 and encoders == pytest.approx(seeds / 3, abs=1)
    found = [Difference(world.runs(seeds, gain=0.06), world.runs(seeds)).p_value < 0.05 for _ in range(200)]
    assert 0.6 < np.mean(found) < 0.97


def test_no_seeds_of_fine_tuning_outweigh_the_luck_of_pre_training():
    scores = np.random.default_rng(0).normal(0, 0.01, (1, 4, 3))
    seeds, encoders = Difference(runs(scores + 0.1, (0.1, 0)), runs(scores, (0.1, 0))).seeds_needed()
    assert math.isnan(seeds) and encoders == 16  # 2 x 0.1^2 x (2.8 / 0.1)^2
