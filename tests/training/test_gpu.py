"""These run wherever there is a CUDA GPU."""

import pytest
import torch

from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.site import Compute
from atari_pb.suites.first_person import SUITE
from atari_pb.training.contract import check_objective
from atari_pb.training.devices import Hardware
from atari_pb.training.workspace import Workspace
from tests.fake_cuda.check_graphs import agent_of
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


@pytest.mark.parametrize("frozen", [True, False])
def test_rainbows_update_is_recorded_and_agrees_with_the_eager_one(frozen):
    agent = agent_of(run_spec("online_rl", frozen), cuda_graphs=True)
    for number in range(20):
        agent.update(number)
    assert not agent.graph.fell_back


@pytest.mark.parametrize("compute", [{"precision": "auto", "compile": True}, {"precision": "fp16"}])
def test_pretraining_and_every_scenario_run(tmp_path, compute):
    studied = {"methods": ["atc", "e2e_resnet"], "scenarios": ["offline_bc", "online_rl"]}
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
