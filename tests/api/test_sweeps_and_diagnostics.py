"""A sweep's figure, the diagnostics, and what a table says of its methods."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import atari_pb
from atari_pb import UserError
from atari_pb.api.evaluation import Evaluation
from atari_pb.files import read_tensor_header, sealed
from atari_pb.leaderboard.record import Record
from atari_pb.report.page import page_text
from atari_pb.scenarios.run_file import read_run
from atari_pb.training.probes import feature_diagnostics
from tests.api.test_unlike_results import SAVED, evaluate  # noqa: F401
from tests.support.jobs import make_here, workflow
from tests.support.studies import cpu, numbered_slice

pytestmark = pytest.mark.usefixtures("quick_starts")

# ruff: noqa: F811


def iqm(result, method):
    """Of six runs, the middle four."""
    return result.all_scores.query("method == @method")["normalized"].sort_values()[1:-1].mean()


def test_a_sweep_is_drawn_against_each_setting_with_the_baselines_beside_it(evaluate, tmp_path):
    sweep = {"offline_bc.transitions": [20, 2], "model.neck": ["spatial", "flat"]}
    result = evaluate({"mine": {"like": "random", "sweep": sweep}}, baselines=["random"])
    figure = atari_pb.load_result(result.save(tmp_path / "saved.json")).plot_sweep()
    counts, necks, others = figure.axes
    (line,) = (line for line in counts.lines if line.get_label().startswith("*mine, model.neck flat†"))
    assert line.get_xdata().tolist() == [2, 20] and counts.get_xscale() == "log"
    assert line.get_ydata() == pytest.approx([iqm(result, f"mine_transitions{n}_neckflat") for n in (2, 20)])
    assert [label.get_text() for label in necks.get_xticklabels()] == ["spatial", "flat"]
    assert others.lines[0].get_ydata() == pytest.approx([iqm(result, "random")])
    assert "offline_bc.transitions=2" in figure.get_label()
    with pytest.raises(UserError, match="No method here has a `sweep`"):
        evaluate("random").plot_sweep()


def test_kept_epochs_are_a_sweep_also_in_a_file_of_release_0_3(evaluate, tmp_path):
    result = evaluate({"mine": {"like": "bc", "epochs": 2, "keep_epochs": [0.5]}})
    saved = json.loads(result.save(path := tmp_path / "saved.json").read_text())
    for each in saved["methods"].values():
        each.update(training=each.pop("family"), step=each.pop("swept")["epoch"])
    path.write_text(json.dumps(sealed(saved)))
    for each in (result, atari_pb.load_result(path)):
        line = each.plot_checkpoints().axes[0].lines[0]
        assert line.get_xydata().tolist() == [
            [0.5, pytest.approx(iqm(result, "mine_epoch0.5"))],
            [2, pytest.approx(iqm(result, "mine"))],
        ]


def test_a_swept_file_is_saved_without_its_folder(evaluate, tmp_path):
    for width in (2, 3):
        (tmp_path / f"net{width}.py").write_text(
            f"import torch\ndef build(): return torch.nn.Conv2d(4, {width}, 21, 21)"
        )
    sweep = {"encoder": [f"{tmp_path}/net{width}.py:build" for width in (2, 3)]}
    result = evaluate("mine", method_settings={"mine": {"like": "random", "sweep": sweep}}, seeds=[0])
    assert "net3.py" in (text := result.save(tmp_path / "saved.json").read_text()) and str(tmp_path) not in text


def test_tables_and_figures_say_whose_a_method_is_how_large_and_whether_frozen(evaluate):
    result = evaluate({"mine": {"like": "random", "frozen": False}}, baselines=["random"])
    latex, figure = result.to_latex(), result.plot()
    assert r"{*}mine{\textdagger} & 1 & no &" in latex and "\nRandom & 1 & yes &" in latex
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["Random (1)", "*mine†§ (1)"]
    assert "§ marks an encoder that is not frozen" in figure.get_label()
    whole = str(result).split("Offline BC, All games, 2 games\n")[1].split("\n\n")[0]
    (row,) = (line for line in whole.splitlines() if "mine" in line)
    assert f" {iqm(result, 'mine'):.3f} " in row and row.endswith("not frozen")
    assert (
        r"\textbf" in latex
        and "bold" not in (lone := evaluate("random", seeds=[0]).to_latex())
        and r"\textbf" not in lone
    )


class Corners(nn.Module):
    """Maps `numbered_slice`'s frames to the four points (3 ± 1, 3 ± 1) in turn, each `copies` times over."""

    def __init__(self, copies):
        super().__init__()
        self.copies = copies

    def forward(self, images):
        number = (images[:, -1, 0, 0] * 255).round().long()
        return (2.0 + 2 * torch.stack([number % 2, number // 2 % 2], 1)).repeat(1, self.copies)[..., None, None]


@pytest.mark.parametrize("copies", [1, 40_000])
def test_the_features_diagnostics_by_hand(tmp_path, copies):
    numbered_slice([0] * 8, [""] * 7 + ["ended"]).save(path := tmp_path / "eight.slice")
    found = feature_diagnostics(Corners(copies), [atari_pb.open_slice(path)], cpu())
    assert found == {"effective_rank": 2, "varying_share": pytest.approx(1 / (3**2 + 1))}


def test_diagnostics_are_what_the_jobs_measured_and_survive_saving_and_merging(tmp_path):
    flow = workflow(tmp_path, methods=["random", "bc"])
    for job in flow.study.everything:
        make_here(flow, job)
    random, bc = (Evaluation(Record.of(workflow(tmp_path, methods=[name]).study, [name])) for name in ("random", "bc"))
    both = atari_pb.load_result(random.save(tmp_path / "random.json")).merge(bc)
    found, run = both.diagnostics, read_run(flow.study.runs[1].job.path)
    assert found.loc["bc"].to_dict() == {
        "method": "bc",
        "training_accuracy": run["curve"][-1][1],
        **{key: run[key] for key in ("held_out_accuracy", "effective_rank", "varying_share")},
        "pretraining_loss": read_tensor_header(flow.study.runs[1].encoder.path)["history"][-1]["held_out_loss"],
    }
    assert found.loc["random"].isna().tolist() == [False] * 5 + [True]
    page = page_text(both._record.results(), {}, title="", warnings=[], doubts=[], facts={})
    assert f">{found.loc['bc', 'pretraining_loss']:.3f}<" in page.partition("What to distrust")[0]


def test_older_results_lack_diagnostics():
    found = atari_pb.load_result(SAVED[0]).diagnostics
    assert set(found["method"]) == {"mine", "random"} and np.isnan(found.drop(columns="method")).all(axis=None)
