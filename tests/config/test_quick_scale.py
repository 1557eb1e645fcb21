"""The `quick` scale's games and cost."""

import pytest
import scipy.stats

from atari_pb.api.call import calling
from atari_pb.cost.work import PLAY, work_in_group
from atari_pb.report.game_choice import chosen_games, held_out_agreement
from atari_pb.report.notes import study_note
from atari_pb.report.published import published_results
from atari_pb.study.jobs import unfinished
from tests.support.studies import ROOT, study


def test_it_is_the_papers_protocol_in_the_chosen_games_with_nothing_else_to_train():
    quick, paper = study("quick"), study("paper", methods=["random"], scenarios=["offline_bc"], ablations=[])
    assert [task.game for task in quick.tasks if task.distribution == "id"] == chosen_games()
    assert {job.rule for job in unfinished(quick.jobs_for(quick.runs))} == {
        "download",
        "slice",
        "initialise",
        "offline_bc",
    }
    papers = {(run.task, run.seed): run.job.spec for run in paper.runs}
    for run in quick.runs:
        training = run.job.spec.training.model_copy(update={"shared_views": False, "view_epochs": 1})
        assert run.job.spec.model_copy(update={"training": training}) == papers[run.task, run.seed]
    lacking = (ROOT / "configs" / "skip_missing.yaml").read_text()
    assert not [task for task in quick.tasks if f"- {task.game}\n" in lacking]

    def passes(each):
        work = work_in_group([run.job for run in each.runs if not run.task.mode]).values()
        return sum(part.cost.forward for parts in work for part in parts if part.kind != PLAY)

    assert passes(quick) == 16 * (25 * 50_000 + 256)  # 256 for the diagnostics
    assert passes(paper) >= 65 * 3 * 100 * 50_000 > 35 * passes(quick)


def test_the_result_has_the_held_out_correlation_and_says_what_is_not_covered():
    paper = published_results()
    scores = paper.scores.query("scenario == 'offline_bc' and variant == 'main'").set_index(["method", "game"])
    methods = sorted({method for method, _ in scores.index})
    estimates = [scipy.stats.trim_mean(scores["normalized"][each][chosen_games(each)], 0.25) for each in methods]
    printed = [paper.by_cell["offline_bc", "id", "main", each].iqm for each in methods]
    expected = scipy.stats.spearmanr(estimates, printed).statistic
    assert held_out_agreement() == pytest.approx(expected)
    assert any(chosen_games(each) != chosen_games() for each in methods)
    quick, other = study("quick"), study("quick", games={"finetune": ["Breakout", "Surround"]})
    assert f"is {expected:.2f}. Far-OOD is not covered." in study_note(quick, quick.tasks)
    assert "chosen" not in study_note(other, other.tasks)


@pytest.mark.parametrize(
    ("gpus", "role", "given", "scale"),
    [
        ("0", "encoder", {}, "quick"),
        ("", "encoder", {}, "demo"),
        ("0", "encoder", {"compute": {"device": "cpu"}}, "demo"),
        ("0", "encoder", {"scale": "small"}, "small"),
        ("0", "objective", {}, "demo"),
    ],
)
@pytest.mark.slow
def test_it_is_the_default_for_evaluating_on_a_gpu(monkeypatch, gpus, role, given, scale):
    monkeypatch.setattr("atari_pb.api.call.visible_gpus", lambda: list(gpus))
    with calling("random", role, given) as call:
        assert call.study().settings.scale == scale
