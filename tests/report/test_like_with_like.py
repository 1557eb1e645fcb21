"""What is compared had the same game, the same episodes and the same budget, and a note says only what is so."""

import json

import pytest

from atari_pb.config.active_settings import ActiveSettings
from atari_pb.config.departures import used_settings
from atari_pb.config.loading import load_settings
from atari_pb.report.collect import collect
from atari_pb.report.notes import study_note
from atari_pb.report.stored import Stored
from atari_pb.report.warnings import study_warnings
from atari_pb.study.study import STUDIES
from tests.support.jobs import make_here, workflow
from tests.support.made_up import make_up_encoder, make_up_run
from tests.support.studies import ROOT, study

DOWNLOAD = {"data": {"origin": {"id": "download", "near_ood": "download"}}, "methods": ["random"]}


@pytest.mark.parametrize("scale", ["test", "demo", "small", "open", "quick", "single_gpu"])
@pytest.mark.slow
def test_no_scale_but_the_papers_plays_another_rom_than_its_datas(scale):
    assert study_warnings(study(scale), Stored()) == []


def test_a_game_with_another_rom_leads_the_warnings():
    (warning,) = study_warnings(study(games={"finetune": ["Gopher", "Pong"]}, **DOWNLOAD), Stored())
    assert warning.startswith("Gopher: DQN Replay was recorded on another ROM")


def test_in_cut_episodes_zero_is_a_random_agent_that_was_cut_too(tmp_path):
    planner = workflow(tmp_path, games={"finetune": ["Pong"]}, **DOWNLOAD)
    (run,), (normaliser,) = planner.study.runs, planner.study.normalisers.values()
    make_up_run(run.job, "0")
    random = json.loads(make_here(planner, normaliser.random).read_text())["score"]
    (row,) = collect(planner.study, [run]).scores.itertuples()
    assert random > -10 and row.normalized == pytest.approx((row.score - random) / (16.6 + 20.7), rel=1e-2)


@pytest.mark.slow
def test_the_arms_of_a_control_figure_have_equal_budgets():
    for runs in STUDIES["atc_control"](load_settings(ROOT, {"scale": "paper"})).shown.values():
        budgets = {(run.task, run.job.spec.training.steps) for run in runs.values()}
        assert len(budgets) == len({task for task, _ in budgets})


def test_a_ready_encoder_alone_has_no_backbone_or_pretraining_of_ours():
    planned = study(
        methods=["mine"], baselines=[], scenarios=["offline_bc"], method_settings={"mine": {"encoder": "timm:x"}}
    )
    assert "backbone" not in study_note(planned) and "games.pretrain" not in study_note(planned)
    assert not [key for key in used_settings(planned.settings) if key.startswith(("online_rl", "pretrain.lr"))]


def test_a_sweeps_winner_can_be_named_alone():
    swept = {"method_settings": {"atc": {"sweep": {"lr": [1e-4, 3e-4]}}}}
    runs = [run.job.path for run in study(methods=["atc"], **swept).runs if run.method.name == "atc_lr0.0003"]
    assert [run.job.path for run in study(methods=["atc_lr0.0003"], **swept).runs] == runs != []


def test_the_stored_settings_serve_as_a_config_file(tmp_path):
    settings = study(seeds=[7]).settings
    assert load_settings(ROOT, ActiveSettings(settings, tmp_path).content) == settings


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [([20, 17.9, 17.9], "stopped changing"), ([20, 2], "collapsed"), ([17.9, 17.9, 17.901], None), ([17.9], None)],
)
def test_a_pre_training_that_died_or_collapsed_is_warned_of(tmp_path, ranks, expected):
    planned = workflow(tmp_path).study
    history = [{"step": step, "effective_rank": rank, "collapsed": rank < 3} for step, rank in enumerate(ranks)]
    make_up_encoder(planned.runs[0].encoder, history=history)
    found = [warning.partition(" in pre-training")[0] for warning in study_warnings(planned, Stored())]
    assert found == ([f"BC: its features {expected}"] if expected else [])
