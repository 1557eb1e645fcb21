"""What the page says first, on scores whose answer is plain."""

import pandas as pd
import pytest

from atari_pb.config.departures import departures
from atari_pb.config.loading import load_settings
from atari_pb.report.departure_words import in_words
from atari_pb.report.drawing.table import csv_text, latex_text, readable
from atari_pb.report.findings import doubts, ranking, verdicts
from atari_pb.report.results import Look, Results
from tests.support.studies import ROOT


def results(cut_off=0, **by_method):
    cell = {"scenario": "offline_bc", "distribution": "id", "variant": "main", "game": "Boxing", "pretrain_seed": 0}
    rows = [
        cell | {"method": name, "seed": seed, "normalized": score, "episodes": 10, "cut_off": cut_off}
        for name, scores in by_method.items()
        for seed, score in enumerate(scores)
    ]
    looks = {name: Look(name.title(), "other") for name in by_method}
    return Results(pd.DataFrame(rows), looks, "A note.", {("id", "Boxing"): (0, 100, "teacher")}, reps=2000)


def test_the_verdict_follows_the_tests():
    found = results(random=[0.2, 0.25, 0.3], near=[0.5, 0.6, 0.7], best=[0.6, 0.7, 0.8], bad=[-0.1, -0.1, -0.1])
    assert verdicts(found)["Offline BC"]["ID"] == (
        "Best leads, at 0.70. Best is significantly above the others but for Near. "
        "Significantly above the untrained encoder: Best and Near. Significantly below it: Bad."
    )
    # 4.303 x 0.1 / sqrt(3) is 0.25. Near's interval overlaps Random's, and the difference is significant all the same.
    assert ranking(found).rows[:2] == [["Best", "0.70 [0.45, 0.95]"], ["Near", "0.60 [0.35, 0.85]"]]
    assert latex_text(ranking(found), "", "summary").count(r"\textbf{0.70}") == 1


def test_a_lead_over_few_names_those_few():
    found = results(near=[0.5, 0.6, 0.7], also=[0.4, 0.5, 0.7], best=[0.6, 0.7, 0.8], bad=[0.0, 0.1, 0.1])
    assert verdicts(found)["Offline BC"]["ID"] == "Best leads, at 0.70. Best is significantly above Bad, and no other."


@pytest.mark.parametrize("other", [[0.0, 0.1], [0.0, 0.1, float("nan")]])
def test_nothing_is_significant_without_intervals(other):
    verdict = verdicts(results(best=[0.9] * len(other), other=other))["Offline BC"]["ID"]
    assert verdict.endswith("no difference can be called significant.")


def test_a_tie_is_no_lead():
    assert verdicts(results(a=[1.0], b=[1.0]))["Offline BC"]["ID"].startswith("A and B tie for the lead")


def test_doubts_are_raised_only_where_they_apply():
    sound = " ".join(doubts(results(a=[0.5, 0.6, 0.7]), {("id", "Boxing"): 10}))
    unsound = " ".join(doubts(results(cut_off=6, a=[0.0, 0.0, 0.1]), {("id", "Boxing"): 90}))
    for words in ("mislead in Boxing", "step limit in Boxing", "no method reaches 0.1 in Boxing"):
        assert (words in sound, words in unsound) == (False, True)


def test_a_changed_mode_that_misleads_does_not_taint_its_game():
    found = results(a=[0.5, 0.6, 0.7])
    found.normalisers["mode_change", "Boxing"] = (0, 100, "teacher")
    held = {("id", "Boxing"): 10, ("mode_change", "Boxing"): 90}
    assert "mislead in Boxing's changed mode." in " ".join(doubts(found, held))


def test_departures_are_in_words():
    own = {"scale": "paper", "seeds": [0], "offline_bc": {"view_epochs": 4, "lr": 0.1}, "play": {"epsilon": 0.1}}
    assert in_words(departures(load_settings(ROOT, own))) == (
        "This departs from the paper: it has 1 seed, not 3; in offline BC one view of a frame serves 4 epochs; "
        "more settings differ in offline BC and play (see tables/departures.csv)."
    )


def test_no_table_shows_rounding_noise_or_an_exponent():
    assert list(map(readable, [0.1 + 0.2 - 0.3, -3.9e-17, 3.94e-5, -0.0])) == ["0", "0", "0.000039", "0"]
    assert csv_text(["a"], [[-3.9e-17]]) == "a\n0\n"
