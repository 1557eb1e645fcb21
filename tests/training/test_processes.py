import copy
import subprocess
import sys
from collections import Counter
from itertools import product

import pytest
import torch

from atari_pb import load_encoder
from atari_pb.scheduling.gpus import claim_gpus
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.contract import gradients
from atari_pb.training.learner import Learner
from atari_pb.training.processes import join_processes
from tests.support.jobs import make, workflow
from tests.support.plain_autograd import assert_as_plain_autograd, in_the_loop, learner_of
from tests.support.studies import OBJECTIVES, ROOT, Project, cpu, trial

ON_OWN_BACKBONES = [
    *product(("vicreg", "simclr"), ("plain", "dropout", "batch norm"), (None, 2)),
    *product(["atc"], ("plain", "batch norm"), [4]),
]


def first_steps(micro_batch=None):
    """Each objective's loss and gradients on a batch of five: two rows of one game, and three of the other."""
    found = {}
    with join_processes(Compute(device="cpu", micro_batch=micro_batch)) as (processes, hardware):
        for name in OBJECTIVES:
            learner = Learner(trial(name, batch_size=5), trial_slices(), hardware, processes)
            numbers, rows = torch.tensor([5, 50, -60, -30, -9]).numpy() % len(learner.sampler), processes.share(5)
            pieces = learner.cut(learner.sampler, numbers, rows)
            if processes.count > 1:  # so each leaves the other game's weights untouched
                assert {int(game) for _, windows in pieces for game in windows.games} == {processes.rank}
            learner.read = lambda step, pieces=pieces: pieces
            slopes = gradients(learner)
            share = learner.metrics.read()["loss"] * len(rows) / 5
            found[name] = (processes.mean(share, hardware.device) * processes.count, slopes)
        for objective, layer, size in ON_OWN_BACKBONES if processes.count > 1 else ():
            shared = learner_of(objective, layer, cpu(micro_batch=size), processes)
            found[objective, layer, size] = copy.deepcopy(in_the_loop(shared))
            shared.step(1, shared.read(1))  # only a second step shows whether the first left every weight settled
        return processes.rank, found


@pytest.fixture(scope="module")
def from_two_processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]
    subprocess.run([*torchrun, "-m", "tests.training.test_processes", str(folder)], cwd=ROOT, check=True, timeout=300)
    return first_steps()[1], [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.slow
def test_two_processes_give_the_loss_and_gradients_of_one(from_two_processes, name):
    alone, ranks = from_two_processes
    for rank in ranks:
        assert rank[name][0] == pytest.approx(alone[name][0], rel=1e-4)
        scale = max(slope.abs().max().item() for slope in alone[name][1].values())
        torch.testing.assert_close(rank[name][1], alone[name][1], rtol=0, atol=1e-3 * scale)


@pytest.mark.parametrize(("objective", "layer", "micro_batch"), ON_OWN_BACKBONES)
def test_two_processes_give_plain_autograds_gradient_on_the_unsplit_batch(
    from_two_processes, objective, layer, micro_batch
):
    assert_as_plain_autograd(objective, layer, [rank[objective, layer, micro_batch] for rank in from_two_processes[1]])


@pytest.mark.slow
def test_the_workflows_job_gives_the_same_encoder_on_two_processes(tmp_path):
    weights = []
    for count in (1, 2):
        flow = workflow(
            tmp_path / str(count), methods=["atc"], pretrain={"eps": 1e-3}, jobs={"gpus_per_pretraining": count}
        )
        make(flow, job := flow.study.runs[0].job.inputs["encoder"][0])
        weights.append(load_encoder(job.path).state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)


def test_places_on_gpus_are_spread_and_freed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    claims = [claim_gpus(["a", "b", "c"], 2, count) for count in (1, 1, 2, 1, 1)]
    assert ["".join(claim) for claim in claims] == ["a", "b", "ca", "b", "c"]
    claims[1]["b"].release()
    monkeypatch.setattr("time.sleep", lambda seconds: claims[0]["a"].release())  # only then are two free
    assert sorted(claim_gpus(["a", "b", "c"], 2, 2)) == ["a", "b"]


SPY = """
import os, time
from pathlib import Path
from torch import nn

def build():
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    if "," not in gpu:
        with open("used", "a") as file:
            print(gpu, file=file)
        Path(f"busy-{gpu}").touch(exist_ok=False)
        time.sleep(2)
        Path(f"busy-{gpu}").unlink()
    return nn.Conv2d(4, 2, 14, 14)
"""


@pytest.mark.slow
def test_snakemake_spreads_jobs_over_the_gpus_and_overfills_none(tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    own = {
        "methods": ["spy"],
        "baselines": [],
        "method_settings": {"spy": {"encoder": "spy.py:build"}},
        "seeds": [0, 1, 2, 3],
        "jobs": {"runs_per_job": 1},
    }
    Project(tmp_path).run("results/tables/table19.csv", "--cores", "4", env={"CUDA_VISIBLE_DEVICES": "6,7"}, **own)
    used = Counter((tmp_path / "used").read_text().split())
    assert (sorted(used), used.total()) == (["6", "7"], 4)


if __name__ == "__main__":
    rank, found = first_steps(micro_batch=2)
    torch.save(found, f"{sys.argv[1]}/{rank}.pt")
