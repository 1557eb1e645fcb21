"""What `plan` counts and estimates, beside sums done by hand."""

import re
from collections import Counter
from pathlib import Path

import pytest
from torch import nn

from atari_pb import AtariEnv
from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.cost.by_method import flop_by_stage
from atari_pb.cost.gpus import PEAK_TFLOPS, gpu_named
from atari_pb.cost.plan import describe, jobs_left
from atari_pb.cost.work import counted_work
from atari_pb.training.optimiser import Optimiser
from tests.support.jobs import make_here, workflow
from tests.support.studies import cli, cli_error, study

pytestmark = pytest.mark.usefixtures("quick_starts")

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


@pytest.mark.slow
def test_the_papers_arithmetic_is_that_of_an_independent_count():
    """Which had 4.93 GFLOP an image, and 723e18 in all."""
    paper = study("paper")
    flop = flop_by_stage(counted_work([job] for job in jobs_left(paper, ())))
    total = sum(flop.values())
    assert BACKBONES["resnet50"].flop == pytest.approx(4.93e9, rel=0.01)
    assert total == pytest.approx(723e18, rel=0.01)
    assert [round(100 * flop[stage] / total) for stage in ("pretrain", "offline_bc", "online_rl")] == [57, 25, 16]
    assert round(100 * flop["play"] / total, 1) == 1.4


@pytest.mark.parametrize("scenario", ["offline_bc", "online_rl"])
@pytest.mark.slow
def test_the_counted_work_is_what_a_real_run_does(monkeypatch, scenario):
    """Breakout cannot be lost in 20 steps, so each episode lasts to the limit."""
    settings = {"methods": ["random"], "scenarios": [scenario], "emulator": {"max_steps": 20}, "play": {"episodes": 3}}
    planner, real = workflow(Path("results"), **settings, jobs={"threads": 1}), Counter()
    job = planner.study.runs[0].job
    for parent in job.parents():
        make_here(planner, parent)

    def counting(owner, name, amount):
        function = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, **named: real.update(amount(*given)) or function(*given, **named)
        )

    counting(AtariEnv, "step", lambda *_: {"env_steps": 1})
    counting(Optimiser, "step", lambda *_: {"updates": 1})
    counting(nn.Conv2d, "forward", lambda layer, images: {"stacks": len(images) * (images.shape[-1] == 84)})
    make_here(planner, job)
    *training, play = (work.cost for work in counted_work([[job]])[job])
    assert sum(cost.env_steps for cost in (*training, play)) == real["env_steps"]
    assert sum(cost.updates for cost in training) == pytest.approx(real["updates"], rel=0.1)
    at_random = getattr(job.spec.training, "learning_starts", 0)  # those steps are counted, and need no network
    assert sum(cost.forward for cost in (*training, play)) - at_random == pytest.approx(real["stacks"], rel=0.1)


@pytest.mark.parametrize(
    ("flags", "hours", "emulator_leads"),
    [
        (["--gpu", "A100"], 0.098, False),
        (["--gpu", "rtx4090", "--efficiency", "50%", "--config", "jobs={threads: 1}"], 0.202, True),
        (["--tflops", "2", "--efficiency", "1"], 1.287, False),
        (["--gpu", "Mine", "--tflops", "20"], 0.867, False),
    ],
)
def test_a_cards_hours_are_those_worked_out_on_paper(capsys, flags, hours, emulator_leads):
    """Three seeds in Pong, in one job that takes 10 s to start. Training has 1.25M stacks (6.14 PFLOP) and 68 s for its
    updates. Play has 0.6M stacks and 14 s for its steps, or if they take longer its emulators' 575 s over the cores.
    """
    cli("plan", *flags, *PONG)
    output = capsys.readouterr().out
    assert method_table(output)["random"]["offline_bc"] == pytest.approx(hours, abs=0.0051)
    assert "Hours are an estimate" in output
    assert ("The emulator is the larger part" in output) == emulator_leads


def test_seeds_share_their_passes():
    jobs = [run.job for run in study("quick", games={"finetune": ["Pong"]}).runs]
    stacks = sum(part.cost.forward for work in counted_work([jobs]).values() for part in work)
    assert stacks == pytest.approx(25 * 50_000 + 256 + 3 * 200_000, abs=1)  # 256 for the diagnostics


def test_each_method_and_scenario_has_its_cost_and_dropping_one_saves_that():
    def table(*methods):
        planned = study("paper", methods=list(methods), games={"pretrain": ["Pong"], "finetune": ["Pong"]},
                        ablations=["1m"], mode_change={"games": []})  # fmt: skip
        return method_table(describe(planned, timing=False))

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
    assert {name: gpu_named(name) for name in spelt} == spelt


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu", "RTX 4091"], "Did you mean 'RTX 4090'? For any other, give its peak rate with --tflops."),
        (["--gpu", ""], "Choose from: T4, V100"),
        (["--gpu", "A100", "--efficiency", "30"], "such as 0.25 or 25%"),
        (["--gpu", "A100", "--efficiency", "high"], "such as 0.25 or 25%"),
        (["--tflops", "nan"], "peak TFLOP/s"),
        (["--tflops", "0"], "peak TFLOP/s"),
        (["--efficiency", "0.3"], "Name the GPU"),
        (["--gpu", "A100", "--no-timing"], "Drop one"),
    ],
)
def test_a_mistake_in_the_flags_names_its_cure(flags, message):
    assert message in cli_error("plan", *flags, "--scale", "test")
