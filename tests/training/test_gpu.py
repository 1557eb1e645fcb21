"""These run wherever there is a CUDA GPU."""

import pytest
import torch

from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.site import Compute
from atari_pb.suites.first_person import SUITE
from atari_pb.training.contract import check_objective
from atari_pb.training.devices import Hardware
from atari_pb.training.workspace import Workspace
from tests.fake_cuda.check_graphs import learnt, trainers_of
from tests.fake_cuda.check_scenarios import run_spec
from tests.scenarios.test_recurrent_ppo import Cue, colours, spec_of
from tests.scenarios.test_sac import CONTRAST, filled_agent
from tests.support.jobs import make, workflow
from tests.support.runs import fine_tune
from tests.support.studies import OBJECTIVES, trial

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_keeps_the_contract(name):
    assert [each for each in check_objective(trial(name), compute=Compute(device="cuda")) if not each.kept] == []


@pytest.mark.parametrize(
    ("scenario", "runs", "settings"),
    [
        ("online_rl", 1, {"steps": 40}),
        ("online_rl", 12, {"steps": 40}),
        ("offline_bc", 3, {"epochs": 20, "cached_views": 2}),
    ],
)
def test_an_update_is_recorded_and_agrees_with_the_eager_one(capsys, scenario, runs, settings):
    learnt(trainers_of(run_spec(scenario, frozen=runs > 1, **settings), runs, cuda_graphs=True), 32)
    printed = capsys.readouterr().err
    assert "runs as a CUDA graph" in printed and "warning" not in printed


@pytest.mark.parametrize("compute", [{"precision": "auto", "compile": True}, {"precision": "fp16"}])
def test_pretraining_and_every_scenario_run(tmp_path, compute):
    studied = {"methods": ["atc", "e2e_resnet"], "scenarios": ["offline_bc", "online_rl"]}
    studied["jobs"] = {"runs_per_job": 1}
    flow = workflow(tmp_path, **studied, compute={"device": "cuda", "cache_device_gb": 0.001, **compute})
    for run in [*flow.study.runs, *flow.reports_of("atc").study.shown["arms"].values()]:
        make(flow, run.job)
        assert read_run(run.job.path)["device"] == torch.cuda.get_device_name()


@pytest.mark.parametrize(
    "changes", [{}, {"frozen": True, "contrast": CONTRAST}, {"frozen": True, "training": {"stored_latents": True}}]
)
def test_sacs_update_agrees_with_the_cpus(changes):
    found = []
    for device in ("cpu", "cuda"):
        agent = filled_agent(Hardware(Compute(device=device, precision="fp32")), **changes)
        for number in range(3):
            agent.update(number)
        found.append({name: value for name, value in agent.metrics.read().items() if "accuracy" not in name})
    assert found[1] == pytest.approx(found[0], rel=0.05, abs=0.02)


def test_the_lstm_recalls_the_cue(monkeypatch):
    monkeypatch.setattr(SUITE, "make_env", lambda *_: Cue())
    torch.manual_seed(0)
    spec = spec_of(steps=12_000, epochs=2, lr=0.01, ratio_clip=0.2)
    assert fine_tune(spec, colours(), (), Workspace(Compute(device="cuda"))).score > 0.85
