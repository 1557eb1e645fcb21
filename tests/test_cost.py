"""What `plan` counts and estimates, beside sums done by hand."""

import re

import pytest

from atari_pb.analysis.cards import PEAK_TFLOPS, card_named
from atari_pb.analysis.cost_table import flop_by_stage
from atari_pb.analysis.estimate import Estimator
from atari_pb.analysis.plan import describe, jobs_left
from atari_pb.analysis.work import counted_work
from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.study.reports import Reports
from atari_pb.study.sharing import waiting_path
from tests.support.studies import cli, cli_error, study

PONG = ["--scale", "quick", "--config", "games={finetune: [Pong]}"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def method_table(output):
    header, *rows = (re.split(r"  +", line) for line in output.split("\n\n")[1].splitlines())
    return {
        name: {key: float(cell.replace(",", "")) for key, cell in zip(header[1:], cells, strict=True) if cell != "-"}
        for name, *cells in rows
    }


def test_the_papers_arithmetic_is_that_of_an_independent_count():
    """Which had 4.93 GFLOP an image, and 723e18 in all."""
    paper = study("paper")
    flop = flop_by_stage(counted_work(jobs_left(Reports(paper), ()), paper.site))
    total = sum(flop.values())
    assert BACKBONES["resnet50"].flop == pytest.approx(4.93e9, rel=0.01)
    assert total == pytest.approx(723e18, rel=0.01)
    assert [round(100 * flop[stage] / total) for stage in ("pretrain", "offline_bc", "online_rl")] == [57, 25, 16]
    assert round(100 * flop["play"] / total, 1) == 1.4


@pytest.mark.parametrize(
    ("flags", "rate", "cores"),
    [
        (["--gpu", "A100"], 0.15 * 312e12, 4),
        (["--gpu", "rtx4090", "--efficiency", "50%", "--config", "jobs={threads: 1}"], 0.5 * 165e12, 1),
        (["--tflops", "2", "--efficiency", "1"], 2e12, 4),
        (["--gpu", "Mine", "--tflops", "20"], 3e12, 4),
    ],
)
def test_a_cards_hours_are_those_worked_out_by_hand(capsys, flags, rate, cores):
    cli("plan", *flags, *PONG)
    output = capsys.readouterr().out
    shared = 25 * 50_000 * 4.91e9 / rate
    play = 100 * 2000 * (4.91e9 / rate + 1 / 1100 / cores) + 2000 * 0.005 + 100 * 0.1
    each = 10 + 100 * 50_000 / 512 * 0.005 + play
    assert method_table(output)["random"]["offline_bc"] == pytest.approx((shared + 3 * each) / 3600, abs=0.0051)
    assert "Hours are an estimate" in output
    assert ("The emulator is the larger part" in output) == (cores == 1)


def test_seeds_share_their_passes_and_a_trained_run_is_not_counted_again():
    quick = study("quick", games={"finetune": ["Pong"]})
    jobs = [run.job for run in quick.runs]
    estimator = Estimator(quick.settings.compute)
    estimator.image_seconds = lambda backbone, learning: 1e3

    def stacks():
        work = counted_work(jobs, quick.site)
        return sum(estimator.seconds(job, part).networks for job in jobs for part in work[job]) / 1e3

    assert stacks() == pytest.approx(25 * 50_000 + 3 * 200_000, abs=1)
    (waiting := waiting_path(quick.site, jobs[0].path)).parent.mkdir(parents=True)
    waiting.touch()
    assert stacks() == pytest.approx(25 * 50_000 + 2 * 200_000, abs=1)


def test_each_method_and_scenario_has_its_cost_and_dropping_one_saves_that():
    def table(*methods):
        planned = study("paper", methods=list(methods), games={"pretrain": ["Pong"], "finetune": ["Pong"]},
                        ablations=["1m"], mode_change={"games": []})  # fmt: skip
        return method_table(describe(Reports(planned), timing=False))

    both, image = table("e2e_resnet", "bc"), 4.91e9 / 1e15
    assert both["bc"]["pretrain"] == pytest.approx(3 * 200_000 * 100 * image, abs=0.01)
    assert both["bc (1m)"]["pretrain"] == pytest.approx(both["bc"]["pretrain"] / 10, abs=0.01)
    assert both["e2e_resnet"]["offline_bc"] == pytest.approx(3 * (3 * 5e6 + 200_000) * image, abs=0.01)
    assert both["bc"]["online_rl"] == pytest.approx(3 * (50_000 + 2 * 96_000 * 32 + 200_000) * image, abs=0.01)
    assert both["all"]["total"] - table("bc")["all"]["total"] == pytest.approx(both["e2e_resnet"]["total"], abs=0.02)


def test_cards_are_found_however_they_are_spelt():
    spelt = {"a100": "A100", "NVIDIA A100-SXM4-80GB": "A100", "NVIDIA H100 80GB HBM3": "H100", "4090": "RTX 4090"}
    spelt |= {"NVIDIA GeForce RTX 4090": "RTX 4090", "h100-pcie": "H100 PCIe", "Tesla V100-PCIE-16GB": "V100 PCIe"}
    spelt |= {name.replace(" ", "").lower(): name for name in PEAK_TFLOPS}
    assert {name: card_named(name) for name in spelt} == spelt


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu", "RTX 4091"], "Did you mean 'RTX 4090'? For any other, give its peak rate with --tflops."),
        (["--gpu", ""], "Choose from: T4, V100"),
        (["--gpu", "A100", "--efficiency", "30"], "such as 0.25 or 25%"),
        (["--gpu", "A100", "--efficiency", "high"], "such as 0.25 or 25%"),
        (["--tflops", "nan"], "peak TFLOP a second"),
        (["--tflops", "0"], "peak TFLOP a second"),
        (["--efficiency", "0.3"], "Name the card"),
        (["--gpu", "A100", "--no-timing"], "Drop one"),
    ],
)
def test_a_mistake_in_the_flags_names_its_cure(flags, message):
    assert message in cli_error("plan", *flags, "--scale", "test")
