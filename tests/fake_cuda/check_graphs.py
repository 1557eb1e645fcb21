"""Rainbow's update, recorded and replayed on the fake card."""

import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.workspace import Workspace
from benchmarks import gpu
from tests.fake_cuda.check_scenarios import run_spec


def agent_of(spec, layer=None, **compute):
    backbone = seeded_backbone("tiny_cnn", OBSERVATIONS, 0).append(layer or nn.Identity())
    workspace = Workspace(Compute(device="cuda", channels_last=True, **compute))
    agent = RainbowAgent(spec, backbone, Discrete(4), 0, workspace)
    for step, frame in enumerate(trial_slices(20)[0].frames[:16]):
        agent.observe(frame[None], stack_cleared=not step)
        agent.replay.act(step % 4, step % 2, terminal=False)
    return agent


def assert_learn_alike(graphed, eager, updates):
    assert list(map(graphed.update, updates)) == list(map(eager.update, updates))
    one, other = ({name: tensor.cpu() for name, tensor in each.state().items()} for each in (graphed, eager))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("frozen", "settings", "precision"),
    [(True, {}, "bf16"), (True, {"refreshed_views": 1}, "bf16"), (False, {}, "fp16")],
)
def test_replays_learn_just_what_eager_updates_do(card, capsys, frozen, settings, precision):
    spec = run_spec("online_rl", frozen, **settings)
    graphed, eager = (agent_of(spec, precision=precision, cuda_graphs=each) for each in (True, False))
    assert_learn_alike(graphed, eager, range(5))
    assert "runs as a CUDA graph" in capsys.readouterr().err
    launches = []
    for agent in (graphed, eager):
        card.launches = 0
        card.waits.clear()
        agent.update(5)
        launches.append(card.launches)
        assert card.waits == {"RainbowAgent.update": 1}
    assert launches[0] < launches[1] / 4
    assert_learn_alike(graphed, eager, [6])


def test_the_benchmark_of_graphs_runs(card, monkeypatch):
    monkeypatch.setattr(gpu.Hardware, "configure_process", lambda hardware: None)
    row = gpu.compare_graphs(run_spec("online_rl"), Compute(device="cuda", channels_last=False), updates=1)
    assert "fake card: `cuda_graphs`" in str(row)


class Waits(nn.Module):
    def forward(self, features):
        return features / features.max().item()


class VariesOnTheHost(nn.Module):
    shift = 0

    def forward(self, features):
        return features.roll(self.shift, 1)


@pytest.mark.parametrize(
    ("layer", "compute", "line"),
    [
        (Waits, {}, "cannot be recorded as a CUDA graph: called a synchronizing"),
        (VariesOnTheHost, {}, "its CUDA graph differs in"),
        (nn.Identity, {"fused_optimiser": False}, "needs compute.fused_optimiser"),
    ],
)
def test_what_cannot_be_replayed_falls_back_and_spoils_nothing(card, capsys, monkeypatch, layer, compute, line):
    spec = run_spec("online_rl", False)
    graphed, eager = (agent_of(spec, layer(), cuda_graphs=each, **compute) for each in (True, False))
    for number in range(2):
        monkeypatch.setattr(VariesOnTheHost, "shift", number)
        assert_learn_alike(graphed, eager, [number])
    assert line in capsys.readouterr().err
    assert not card.refuses_waits
