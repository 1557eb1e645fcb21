"""Only like results are ranked or merged as alike. The runs are made up, each a function of its file's name."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

import atari_pb
from atari_pb import UserError
from atari_pb.api.call import Call
from atari_pb.api.evaluation import Evaluation
from atari_pb.cli import leaderboard, main
from atari_pb.config.departures import changed, protocol_of
from atari_pb.config.loading import load_settings
from atari_pb.config.scale_version import changes_to_scale, fixed_protocol
from atari_pb.files import sealed, write_json
from atari_pb.leaderboard import shipped
from atari_pb.report.findings import verdicts
from atari_pb.report.notes import study_note
from atari_pb.specs.fields import Section
from atari_pb.specs.validation import default_of
from tests.support.made_up import make_up_run
from tests.support.studies import ROOT, cli_error, study

pytestmark = pytest.mark.usefixtures("quick_starts")

SAVED = sorted((ROOT / "tests" / "released" / "saved").glob("d1dd3c1-*.json"))
SMALL = {"scale": "test", "games": ["Breakout", "Pong"], "seeds": [0, 1, 2], "baselines": []}
LEVEL = """import gymnasium as gym, numpy as np
class Level(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (16, 16), np.uint8), gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros((16, 16), np.uint8), {}
    def step(self, action):
        self.t += 1
        return np.full((16, 16), 9 * self.t, np.uint8), float(open("level.txt").read()), self.t == 10, False, {}
def make():
    return Level()
"""


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """`rows` stands for what the slices hold, and `draw` for a machine's rounding."""
    monkeypatch.chdir(tmp_path)

    def made_up(encoder, rows="", draw=0, **changes):
        def make(_, planned, *__, **___):
            runs = {run.job for run in planned.runs}
            for job in planned.jobs_for(planned.runs):
                make_up_run(job, draw=draw * (job in runs))
                run = json.loads(job.path.read_text())
                sizes = {"parameters": 1, "input": [1], "features": [1], "head_parameters": 1}
                slices = [piece | {"sha256": rows + piece["sha256"]} for piece in run["slices"]]
                write_json(job.path, sealed(run | {"sizes": sizes, "slices": slices}))

        monkeypatch.setattr(Call, "make", make)
        return atari_pb.evaluate(encoder, **SMALL | changes)

    return made_up


def encoders(result):
    return result.all_scores.groupby("method")["pretrain_seed"].nunique().to_dict()


def test_two_heads_under_one_name_stay_two_marked_rows(evaluate):
    a, b = (evaluate({"mine": {"like": "random", "model": {"head_std": std}}}) for std in (0.25, 1.0))
    for both in (a.merge(b), b.merge(a)):
        assert sorted(both.all_scores["score"]) == sorted([*a.scores["score"], *b.scores["score"]])
        assert set(both.ranking["label"]) == {"mine†", "mine (2)†"}
        assert all(f"model.head_std={std})" in " ".join(str(both).split()) for std in (0.25, 1))
        assert r"head\_std=0.25" in both.to_latex() and r"mine{\textdagger} &" in both.to_latex()


def test_seeds_of_a_built_in_recipe_are_pooled_and_a_rerun_counts_once(evaluate):
    first, second = (evaluate("bc", pretrain={"seeds": [seed]}) for seed in (0, 1))
    assert encoders(both := first.merge(second, first)) == {"bc": 2} and both.warnings == []
    again = first.merge(evaluate("bc", draw=1))
    assert again.all_scores.equals(first.all_scores) and "with other scores" in again.warnings[0]


@pytest.mark.parametrize("role", ["backbone", "encoder"])
@pytest.mark.slow
def test_two_networks_of_one_size_are_pooled_only_when_the_user_says_so(evaluate, role):
    def result(activation, seed=0):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(4, 4, 14, 14), activation())
        method = {"encoder": network} if role == "encoder" else {"like": "bc", "model": {"backbone": network}}
        return evaluate({"mine": method}, pretrain={"seeds": [seed]})

    relu, tanh = result(nn.ReLU), result(nn.Tanh)
    assert encoders(relu.merge(tanh)) == {"mine": 1, "mine_2": 1}
    assert encoders(relu.merge(tanh, pool=["mine"])) == {"mine": 2}
    assert encoders(relu.merge(result(nn.ReLU, seed=1))) == {"mine": 1 + (role == "backbone")}
    with pytest.raises(UserError, match="Did you mean 'mine'"):
        relu.merge(tanh, pool=["mien"])


def test_other_transitions_under_one_name_do_not_merge(evaluate):
    download = {"data": {"origin": "download"}, "games": ["Pong"]}
    ours, same, other = (evaluate("random", rows, **download) for rows in ("a", "a", "b"))
    assert encoders(ours.merge(same)) == {"random": 1}
    with pytest.raises(UserError, match="differs in the transitions of Pong/"):
        ours.merge(other)


@pytest.mark.slow
def test_other_environments_under_one_name_do_not_merge(evaluate):
    def result(reward):
        Path("level.txt").write_text(reward)
        own = {"level": {"make": "level.py:make", "normalisers": [0, 100]}}
        settings = {"scenario": "online_ppo", "games": ["level"], "environments": own, "paths": {"results": reward}}
        return atari_pb.load_result(evaluate("random", **settings).save("saved.json"))

    Path("level.py").write_text(LEVEL)
    easy = result("9")
    assert encoders(easy.merge(easy)) == {"random": 1}
    with pytest.raises(UserError, match="differs in what the environment level does"):
        easy.merge(result("1"))


def test_another_version_is_refused_and_another_emulator_is_remarked(evaluate):
    with pytest.raises(UserError, match=r"its version \(test version 1 and test version 2\)"):
        evaluate("random", version=1).merge(evaluate("bc", version=2))
    record = evaluate("random")._record
    old, new = (Evaluation(record.model_copy(update={"made_by": {"ale-py": [each]}})) for each in ("0.9", "0.12"))
    assert old.merge(old).warnings == [] and "ale-py 0.12 and 0.9" in old.merge(new).warnings[0]
    assert "ale-py 0.12 and 0.9" in old.merge(new).to_latex()


@pytest.fixture
def board(evaluate, tmp_path, monkeypatch):
    """As if the package came with two baselines for the scale `test`."""
    evaluate(["random", "bc"]).save(tmp_path / "test-vNone" / "two.json")
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)
    monkeypatch.setattr(leaderboard, "OPEN", ("test", None))
    shipped.shipped.cache_clear()
    yield
    shipped.shipped.cache_clear()


def test_a_row_that_takes_a_baselines_label_can_be_told_from_it(evaluate, board):
    result = evaluate({"BC": {"like": "idm"}}, baselines=["bc"])
    assert set(result.ranking["label"]) == {"BC", "BC (yours)"}


@pytest.mark.slow
def test_an_encoder_that_saw_an_ood_game_is_marked_wherever_it_is_ranked(evaluate, board, capsys):
    record = evaluate({"mine": {"like": "idm"}})._record
    scores = record.scores().assign(seen_in_pretraining=True)
    assert "‡" not in str(Evaluation(record))
    result = Evaluation(record.with_runs(scores, record.methods))
    main(["leaderboard", str(result.save("mine.json")), "--out", "page"])
    for text in (str(result), capsys.readouterr().out, Path("page/leaderboard.html").read_text()):
        assert "mine‡" in text and "pre-trained on Pong" in " ".join(text.split())
    for text in (result.to_latex(), Path("page/leaderboard.tex").read_text()):
        assert r"mine{\textdaggerdbl} &" in text and "pre-trained on Pong" in text


@pytest.mark.parametrize(("parameters", "ranks"), [(799_360, {"big": 1, "bc": 2, "random": 3}), (799_361, None)])
def test_an_encoder_of_over_ten_times_the_fixed_backbones_size_is_ranked_apart(parameters, ranks):
    board = shipped.shipped(*shipped.OPEN)
    big = board.methods["e2e_cnn"]
    big = big.model_copy(update={"sizes": {key: (parameters, *each[1:]) for key, each in big.sizes.items()}})
    methods = {"big": big, "bc": board.methods["bc"], "random": board.methods["random"]}
    record = board.with_runs(board.scores().replace({"method": {"e2e_cnn": "big"}}), methods)
    expected = list((ranks or {"bc": 1, "random": 2, "big": 1}).items())
    for table in (leaderboard.standings(record), Evaluation(record).ranking.query("distribution == 'id'")):
        assert list(zip(table["method"], table["rank"], strict=True)) == expected
    leader = verdicts(record.results())["Offline BC"]["All games"].partition(" leads")[0]
    assert leader == ("E2E CNN" if ranks else "BC")
    assert ("ranked apart" in Evaluation(record).to_latex()) == (not ranks)


def test_an_objective_from_neither_paper_is_marked(evaluate):
    result = evaluate(["acro", "idm"])
    assert set(result.ranking["label"]) == {"ACRO#", "IDM"} and "ACRO#: not in the paper." in result.note


def test_the_leaderboard_ranks_a_result_on_some_of_the_games_as_evaluate_does(evaluate, board, capsys):
    result = evaluate({"mine": {"like": "idm"}}, games=["Pong"], seeds=[0, 1], baselines=["random", "bc"])
    main(["leaderboard", str(result.save("mine.json"))])
    printed = capsys.readouterr()
    found = {row["method"]: float(row["iqm"]) for row in csv.DictReader(printed.out.splitlines())}
    assert found == pytest.approx(result.ranking.set_index("method")["iqm"].to_dict()) and len(found) == 3
    assert "Pong, with seeds [0, 1]" in printed.err
    other = evaluate({"other": {"like": "idm"}}, games=["Breakout"]).save("other.json")
    assert "no game in common" in cli_error("leaderboard", "mine.json", other)


def test_results_of_release_0_3_load_print_and_merge_with_each_other(tmp_path):
    first, second = map(atari_pb.load_result, SAVED)
    both = atari_pb.load_result(atari_pb.load_result(*SAVED, SAVED[0]).save(tmp_path / "both.json"))
    assert encoders(both) == {"mine": 1, "mine_2": 1, "random": 3}
    assert both.scores["score"].tolist() == [*first.scores["score"], *second.scores["score"]]
    assert "-0.032" in str(second) and "mine (2) &" in both.to_latex() and both.protocol["version"] == 1
    assert encoders(first.merge(second, pool=["mine"])) == {"mine": 2, "random": 3}


def test_results_of_release_0_3_are_never_ranked_among_version_2s():
    with pytest.raises(UserError, match="open version 1 and open version 2"):
        atari_pb.load_result(SAVED[0], shipped.shipped_files(*shipped.OPEN)[0])
    assert "open version 1 and open version 2" in cli_error("leaderboard", SAVED[0])


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ({"method_settings": {"mine": {"model": {"latent": 512}}}}, "method_settings.mine.model.latent"),
        ({"method_settings": {"mine": {"dataset": "open"}}}, "method_settings.mine.dataset"),
        ({"method_settings": {"mine": {"frozen": False}}}, "method_settings.mine.frozen"),
        ({"limits": {"offline_bc": {"seeds": [0]}}}, "limits.offline_bc.seeds"),
        ({"report": {"encoder_luck": [0, 0]}}, "report.encoder_luck"),
        ({"games": {"finetune": fixed_protocol("open")["games.finetune"][:1]}}, "games.finetune"),
        ({"method_settings": {"mine": {"lr": 1, "model": {"backbone": "nature_cnn"}}}}, None),
        ({"jobs": {"threads": 3}, "report": {"bootstrap_reps": 9}, "pretrain": {"seeds": [4]}}, None),
    ],
)
def test_whatever_bears_on_a_score_is_a_change_to_the_protocol(overrides, key):
    mine = {"mine": {"like": "bc"} | overrides.get("method_settings", {}).get("mine", {})}
    planned = study("open", **overrides | {"methods": ["mine"], "method_settings": mine})
    assert changes_to_scale(planned.settings) == ([key] if key else [])
    assert (f"since it differs in {key}." if key else "Scale: open, version ") in study_note(planned)


def test_a_new_setting_counts_unless_it_has_its_default():
    settings = load_settings(ROOT, {"scale": "test"})

    class Report(type(settings.report)):
        smoothing: int = 0

    class Later(type(settings)):
        report: Report

    class Outer(Section):
        entries: dict[str, Report]

    later = Later(**dict(settings) | {"report": Report(**dict(settings.report), smoothing=3)})
    assert list(changed(protocol_of(settings), protocol_of(later))) == ["report.smoothing"]
    assert (default_of(Outer, "entries.a.smoothing"), default_of(Outer, "entries.a.probe_rows")) == (0, None)
    assert changed({}, {"offline_bc.view_epochs": 1, "offline_bc.shared_views": True}) == {
        "offline_bc.shared_views": (False, True)
    }


def test_a_config_from_before_the_variance_between_encoders_gets_the_usual_one(tmp_path):
    config = yaml.safe_load((ROOT / "config.yaml").read_text())
    usual = config["report"].pop("encoder_luck")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    shutil.copytree(ROOT / "scales", tmp_path / "scales")
    assert list(load_settings(tmp_path, {"scale": "test"}).report.encoder_luck) == usual
