"""A result as a file, beside others, and among the baselines that come with the package."""

import io
import json
import pickle
import shutil
import subprocess
from contextlib import chdir

import pandas as pd
import pytest
import torch
from torch import nn

import atari_pb
from atari_pb import UserError
from atari_pb.cli import leaderboard, main
from atari_pb.files import sealed
from atari_pb.leaderboard import shipped

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_starts")]
SMALL = {"scale": "test", "games": ["Breakout", "Pong"], "seeds": [0, 1, 2], "emulator": {"max_steps": 40}}


def net(seed, width=4):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(4, width, 14, 14), nn.ReLU())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def evaluate(folder, encoder, **changes):
    with chdir(folder):
        return atari_pb.evaluate(encoder, **SMALL | {"baselines": ["random"]} | changes)


@pytest.fixture(scope="module")
def result(folder):
    return evaluate(folder, {"step100": net(0), "step2k": net(1), "step30": net(0, 6)})


def test_several_encoders_are_scored_in_one_call(folder, result):
    assert result.scores.groupby("method").size().to_dict() == {"step100": 6, "step2k": 6, "step30": 6}
    assert set(result.all_scores["method"]) == {"step100", "step2k", "step30", "random"}
    listed = evaluate(folder, [net(0), net(1)])
    assert listed.scores["method"].unique().tolist() == ["sequential", "sequential_2"]
    assert listed.scores["score"].tolist() == result.scores["score"].tolist()[:12]
    with pytest.raises(UserError, match="state dict"):
        evaluate(folder, net(0).state_dict())


def test_checkpoints_are_drawn_against_their_steps(result, tmp_path):
    line = result.plot_checkpoints(tmp_path / "steps.pdf").axes[0].lines[0]
    by_hand = result.scores.groupby("method")["normalized"].apply(lambda scores: scores.sort_values()[1:-1].mean())
    assert line.get_xdata().tolist() == [30, 100, 2000]
    assert line.get_ydata() == pytest.approx(by_hand[["step30", "step100", "step2k"]].tolist())
    assert "Scale: test" in (tmp_path / "steps.caption.txt").read_text()


def test_versus_has_a_row_for_each_distribution_and_for_all(folder):
    result = evaluate(folder, net(0))
    table, iqms = result.versus("Random"), result.ranking.set_index(["method", "distribution"])["iqm"]
    assert table["verdict"].tolist()[:2] == ["too few games"] * 2
    assert table["distribution"].tolist() == table.index.tolist() == ["id", "near_ood", "all"]
    assert table.loc["id", "difference"] == pytest.approx(iqms["sequential", "id"] - iqms["random", "id"])
    assert table["significant"]["all"] == (table["low"]["all"] > 0 or table["high"]["all"] < 0)
    with pytest.raises(UserError, match="Did you mean 'random'"):
        result.versus("randm")


def test_a_result_is_the_same_from_a_file_and_from_a_pickle(result, tmp_path):
    with chdir(tmp_path):
        for copy in (atari_pb.load_result(result.save("result.json")), pickle.loads(pickle.dumps(result))):
            assert (repr(copy), copy.to_latex(), copy.versions) == (repr(result), result.to_latex(), result.versions)
            pd.testing.assert_frame_equal(copy.all_scores, result.all_scores)
    assert str(tmp_path.parent) not in (tmp_path / "result.json").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:200], "is not a valid result"),
        (lambda text: "[]", "not an atari-pb result file"),
        (lambda text: text.replace('"step2k"', '"step3k"'), "fails its checksum.$"),
        (lambda text: json.dumps(sealed((found := json.loads(text)) | {"runs": found["runs"] * 2})), "a run twice"),
        (
            lambda text: json.dumps(
                sealed(
                    (found := json.loads(text))
                    | {"normalisers": [[*row[:2], -99, 99, row[4]] for row in found["normalisers"]]}
                )
            ),
            "does not follow",
        ),
    ],
)
def test_a_faulty_file_is_refused(result, tmp_path, change, words):
    path = result.save(tmp_path / "result.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(UserError, match=words):
        atari_pb.load_result(path)


def test_merging_counts_an_encoder_once_and_another_of_its_method_as_a_seed(folder, result):
    pd.testing.assert_frame_equal(result.merge(result).all_scores, result.all_scores)
    both = result.merge(evaluate(folder, {"step100": net(1), "step30": net(0)}), pool=["step100"])
    seeds = both.all_scores.groupby("method")["pretrain_seed"].nunique().to_dict()
    assert seeds == {"random": 1, "step100": 2, "step2k": 1, "step30": 1, "step30_2": 1}
    assert any("The later is now step30_2" in warning for warning in both.warnings)
    with pytest.raises(UserError, match="differs in seeds"):
        result.merge(evaluate(folder, net(0), seeds=[0]))


def test_a_sweeps_winner_is_named_as_the_scores_name_it(folder):
    settings = {
        "method_settings": {"bc": {"sweep": {"lr": [1e-3, 3e-4]}}},
        "scale": "test",
        "games": {"pretrain": ["Breakout"]},
    }
    with chdir(folder):
        winner = atari_pb.pretrain("bc_lr0.0003", **settings)
        assert (
            winner
            == atari_pb.pretrain({"like": "bc_lr0.0003"}, **settings)
            != atari_pb.pretrain("bc_lr0.001", **settings)
        )
        with pytest.raises(UserError, match="Did you mean"):
            atari_pb.pretrain("bc_lr0.0004", **settings)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_and_a_caption_compile(folder, tmp_path):
    result = evaluate(folder, {"encoder": net(0), "label": "50% b_VAE", "latex_label": r"$\beta$-VAE"})
    text = result.to_latex(tmp_path / "table.tex", label="mine")
    assert all(part in text for part in (r"\toprule", r"\textbf{", r"\label{tab:mine}", "All games", r"$\beta$-VAE &"))
    assert result.plot(tmp_path / "bars.pdf").get_figwidth() == 3.25
    body = r"\input{table}\begin{figure}\includegraphics{bars}\input{bars.caption.tex}\end{figure}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)


@pytest.fixture
def board(folder, result, tmp_path, monkeypatch):
    """As if the package came with three baselines for the scale `test`."""
    result.save(tmp_path / "test-vNone" / "three.json")
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)
    monkeypatch.setattr(leaderboard, "OPEN", ("test", None))
    shipped.shipped.cache_clear()
    yield
    shipped.shipped.cache_clear()


def test_only_the_users_encoder_runs_and_a_changed_setting_is_named(board, tmp_path):
    with chdir(tmp_path):
        alone = atari_pb.evaluate(net(0), **SMALL | {"games": ["Pong"]})
    assert {path.name.partition("-")[0] for path in tmp_path.glob("results/runs/*/*/*")} == {"sequential"}
    assert alone.ranking.set_index("method")["source"].to_dict() == {"sequential": "yours"} | dict.fromkeys(
        ["random", "step100", "step2k", "step30"], "baseline"
    )
    assert set(alone.all_scores["game"]) == {"Pong"} and alone.versus("step100").loc["all", "difference"] == 0
    with chdir(tmp_path):
        other = atari_pb.evaluate(
            net(0), **SMALL | {"games": ["Pong"], "play": {"episodes": 3}, "baselines": ["random"]}
        )
    assert set(other.all_scores["method"]) == {"sequential", "random"}
    assert any("differs in play.episodes" in warning for warning in other.warnings)


def test_the_leaderboard_takes_saved_results_and_refuses_another_protocol(board, folder, tmp_path, capsys):
    mine = evaluate(folder, {"<b>=mine": net(1)}).save(tmp_path / "mine.json")
    main(["leaderboard", str(mine), "--out", str(tmp_path / "page")])
    rows = pd.read_csv(io.StringIO(capsys.readouterr().out)).set_index("label")
    assert len(rows) == 5 and rows["iqm"].is_monotonic_decreasing and rows["iqm"]["<b>=mine"] == rows["iqm"]["step2k"]
    assert "&lt;b&gt;=mine" in (tmp_path / "page" / "leaderboard.html").read_text()
    with pytest.raises(SystemExit, match=r"differs in games\.finetune"):
        main(["leaderboard", str(evaluate(folder, net(0), games=["Boxing"]).save(tmp_path / "other.json"))])
