"""Every result in the repository is whole, and of the protocol that its folder names."""

import csv
import math
from collections import Counter

import pytest

import atari_pb
from atari_pb.catalogue import ENCODERS
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.cli import main
from atari_pb.leaderboard.protocol import Protocol
from atari_pb.leaderboard.record import Record
from atari_pb.leaderboard.shipped import FOLDER, OPEN, made_here, shipped, shipped_files
from atari_pb.report.collect import plain_styles
from atari_pb.study.imports import identity
from tests.support.studies import ROOT, study

pytestmark = pytest.mark.usefixtures("quick_starts")


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    return study("open", methods=["random"], paths={"results": str(tmp_path_factory.mktemp("open"))})


def test_no_file_lies_elsewhere():
    assert sorted(path for path in FOLDER.rglob("*") if path.is_file()) == shipped_files(*OPEN)


@pytest.mark.parametrize("path", shipped_files(*OPEN), ids=lambda path: path.stem)
def test_a_shipped_result_has_every_run_of_the_protocol(benchmark, path):
    record = made_here(Record.load(path))
    assert (record.protocol.name, record.protocol.version, record.protocol.changes) == (*OPEN, [])
    assert record.protocol.differences(Protocol.of(benchmark)) == []
    scores, wanted = record.scores(), Counter((run.task.game, run.seed) for run in benchmark.runs)
    for _, runs in scores.groupby(["method", "pretrain_seed"]):
        assert Counter(zip(runs["game"], runs["seed"], strict=True)) == wanted
    assert set(scores["episodes"]) == {benchmark.settings.play.episodes}


@pytest.mark.slow
def test_the_baselines_are_the_encoders_that_the_scale_makes_today(tmp_path):
    board = shipped(*OPEN)
    names = [name for name in board.methods if name in BUILT_IN]
    planned = study("open", methods=names, paths={"results": str(tmp_path)})
    assert {run.method.name: identity(run.encoder) for run in planned.runs} == {
        name: board.methods[name].encoders[0] for name in names
    }
    assert board.methods["random"].luck == (0.007, math.hypot(0.077, 0.07))  # seeds share their shifts
    styles = plain_styles(planned, planned.runs)
    assert {name: board.methods[name].luck for name in names} == {name: styles[name].luck for name in names}
    frozen = {run.encoder.path.name for run in planned.runs if run.method.objective or run.method.name == "random"}
    assert frozen == {path.name for path in ENCODERS.iterdir()}
    assert sum(path.stat().st_size for path in ENCODERS.iterdir()) <= 15e6


def test_the_shipped_results_show_that_the_score_needs_vision_and_pre_training():
    result = atari_pb.load_result(*shipped_files(*OPEN))
    iqm = result._ours.and_all_games.summary.query("distribution == 'all'").set_index("method")["iqm"]
    lead = result.versus("random").query("method == 'bc'").loc["all"]
    assert iqm["blind"] <= 0.2 and lead["difference"] >= 0.15 and lead["verdict"] == "better"


def test_printed_verdicts_agree_from_both_sides_of_a_pair():
    """BC against IDM has p = 0.027, the second highest of the six pairs, which Holm's correction doubles."""
    files = {path.stem: path for path in shipped_files(*OPEN)}
    text = " ".join(str(atari_pb.load_result(*(files[name] for name in ("bc", "idm", "atc", "random")))).split())
    assert "BC is significantly above ATC, Random; not told apart from IDM." in text
    assert "IDM is significantly above Random; not told apart from BC, ATC." in text
    assert "Random is significantly below BC, IDM, ATC." in text


@pytest.mark.slow
def test_the_docs_show_the_leaderboard_as_it_is(capsys):
    main(["leaderboard"])
    page = (ROOT / "docs" / "open.md").read_text()
    for row in csv.DictReader(capsys.readouterr().out.splitlines()):
        assert f"| {row['label']} | {float(row['iqm']):z.2f} [" in page


@pytest.mark.slow
def test_a_baseline_that_is_run_again_in_one_game_lands_near_its_shipped_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    board = shipped(*OPEN)
    result = atari_pb.evaluate("random", scale="open", games=["Surround"], seeds=[0])
    assert set(result.all_scores["method"]) == {*board.methods, "shipped:random"}
    assert len(list(tmp_path.glob("results/runs/*/*/*.json"))) == 1
    assert abs(result.versus("shipped:random").loc["all", "difference"]) < 0.2
