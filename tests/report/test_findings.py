"""What the page says first, on scores whose answer is plain."""

from dataclasses import replace

import pandas as pd
import pytest

from atari_pb.report.drawing.table import csv_text, latex_text, readable
from atari_pb.report.findings import doubts, ranking, ranking_text, verdicts
from atari_pb.report.notes import study_note
from atari_pb.report.results import PlotStyle, Results
from atari_pb.report.versus import versus
from tests.support.studies import study


def results(cut_off=0, **by_method):
    cell = {"scenario": "offline_bc", "distribution": "id", "variant": "main", "game": "Boxing", "pretrain_seed": 0}
    rows = [
        cell | {"method": name, "seed": seed, "normalized": score, "episodes": 10, "cut_off": cut_off}
        for name, scores in by_method.items()
        for seed, score in enumerate(scores)
    ]
    looks = {name: PlotStyle(name.title(), "other") for name in by_method}
    return Results(pd.DataFrame(rows), looks, "A note.", {("id", "Boxing"): (0, 100, "teacher")}, reps=2000)


def test_the_verdict_follows_the_tests():
    found = results(random=[0.2, 0.25, 0.3], near=[0.5, 0.6, 0.7], best=[0.6, 0.7, 0.8], bad=[-0.11, -0.1, -0.09])
    assert verdicts(found)["Offline BC"]["All games"] == (
        "Best leads, at 0.70. Best is significantly above the others but for Near. "
        "Significantly above the untrained encoder: Best and Near. Significantly below it: Bad."
    )
    # 4.303 x 0.1 / sqrt(3) is 0.25. Near's interval overlaps Random's, and the difference is significant all the same.
    assert ranking(found).rows[:2] == [["Best", "0.70 [0.45, 0.95]"], ["Near", "0.60 [0.35, 0.85]"]]
    assert latex_text(ranking(found), "", "summary").count(r"\textbf{0.70}") == 1


def test_a_lead_over_few_names_those_few():
    found = results(near=[0.5, 0.6, 0.7], also=[0.4, 0.5, 0.7], best=[0.6, 0.7, 0.8], bad=[0.0, 0.1, 0.1])
    assert (
        verdicts(found)["Offline BC"]["All games"]
        == "Best leads, at 0.70. Best is significantly above Bad, and no other."
    )


@pytest.mark.parametrize("other", [[0.0, 0.1], [0.0, 0.1, float("nan")]])
def test_nothing_is_significant_without_intervals(other):
    verdict = verdicts(results(best=[0.9] * len(other), other=other))["Offline BC"]["All games"]
    assert verdict.endswith("no difference can be called significant.")


def test_a_tie_is_no_lead():
    assert verdicts(results(a=[1.0], b=[1.0]))["Offline BC"]["All games"].startswith("A and B tie for the lead")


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


def test_departures_are_printed_as_they_are():
    own = {"seeds": [0], "offline_bc": {"view_epochs": 4, "lr": 0.1}, "games": {"finetune": ["Pong"]}}
    assert study_note(study("paper", methods=["random"], **own)).endswith(
        "This departs from the paper: games.finetune=[Pong], seeds=[0], offline_bc.lr=0.1, offline_bc.view_epochs=4 "
        "(see tables/departures.csv)."
    )


@pytest.mark.parametrize("games", [2, 3])
def test_a_distribution_needs_three_games_for_a_verdict(games):
    one = results(best=[0.6, 0.7, 0.8], random=[0.0, 0.1, 0.2])
    places = [*(("id", f"game{n}") for n in range(games)), *(("near_ood", game) for game in "abc")]
    scores = pd.concat(one.scores.assign(distribution=distribution, game=game) for distribution, game in places)
    found = replace(one, scores=scores.assign(normalized_by="paper"))
    said, table = verdicts(found)["Offline BC"], versus(found, ["best"], "random").set_index("distribution")
    assert table["verdict"].to_dict() == {
        "id": "better" if games == 3 else "too few games",
        "near_ood": "better",
        "all": "better",
    }
    assert table["significant"]["id"] == (games == 3) == ("significantly" in said["ID"])
    assert table["difference"]["id"] == pytest.approx(0.6)
    assert "significantly above" in said["All games"]
    for text in (said["ID"], ranking_text(found), latex := latex_text(ranking(found), "", "summary")):
        assert ("under three games gets scores and no verdict" in text) == (games == 2)
    assert latex.count(r"\textbf") == 2 + (games == 3)


def test_no_table_shows_rounding_noise_or_an_exponent():
    assert list(map(readable, [0.1 + 0.2 - 0.3, -3.9e-17, 3.94e-5, -0.0])) == ["0", "0", "0.000039", "0"]
    assert csv_text(["a"], [[-3.9e-17]]) == "a\n0\n"
