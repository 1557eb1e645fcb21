"""Updates that are recorded and replayed on the fake card, and what runs that step together launch and wait for."""

import pytest
import torch
from torch import nn

from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.suites.vector_env import VectorEnv
from atari_pb.training.devices import HostCopy
from atari_pb.training.workspace import Workspace
from benchmarks import gpu
from tests.fake_cuda.check_scenarios import run_spec

PAPER = {"steps": 100, "batch_size": 32, "updates_per_step": 2, "cached_views": 0}
ALONE_IN_0_2 = {"launches": 48.5, "waits": 1.5}
"""What release 0.2 took for one update of the paper's Rainbow with its graph, counted in the same way."""


def trainers_of(spec, runs=1, backbone=None, **compute):
    backbone = backbone or seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    workspace = Workspace(Compute(device="cuda", channels_last=True, **compute))
    specs = [spec.model_copy(update={"seed": seed}) for seed in range(runs)]
    return [SCENARIOS[spec.step].trainer(each, backbone, trial_slices(20)[1:], workspace) for each in specs]


def learnt(trainers, steps, between=lambda number: None):
    with trainers[0].stepping(trainers) as step:
        for number in range(steps):
            between(number)
            step()
    return [{name: tensor.cpu() for name, tensor in each.state().tensors.items()} for each in trainers]


@pytest.mark.parametrize(
    ("scenario", "runs", "settings", "precision"),
    [
        ("online_rl", 2, {"steps": 20}, "bf16"),
        ("online_rl", 2, {"steps": 20, "refreshed_views": 1}, "bf16"),
        ("online_rl", 1, {"steps": 20}, "fp16"),
        ("offline_bc", 2, {"epochs": 9, "cached_views": 2}, "bf16"),
        ("offline_bc", 2, {"epochs": 9}, "fp16"),
    ],
)
def test_replays_learn_just_what_eager_updates_do(card, capsys, scenario, runs, settings, precision):
    spec = run_spec(scenario, frozen=runs > 1, **settings)
    graphed, eager = (
        learnt(trainers_of(spec, runs, precision=precision, cuda_graphs=each), 18 if scenario == "online_rl" else 7)
        for each in (True, False)
    )
    printed = capsys.readouterr().err
    assert "runs as a CUDA graph" in printed and "warning" not in printed
    # A graph's rate is a tensor, and so has single precision.
    torch.testing.assert_close(graphed, eager, rtol=0, atol=1e-3 if scenario == "offline_bc" else 0)


def counted(card, trainers, before, steps):
    """Launches, waits and the sizes of passes in some steps that no check of the graph falls into."""

    def between(number):
        if number == before:
            card.launches = 0
            card.waits.clear()
            card.convolved.clear()

    with trainers[0].stepping(trainers) as step:
        for number in range(before + steps):
            between(number)
            step()
        return card.launches, dict(card.waits), set(card.convolved)


def test_twelve_runs_of_the_papers_rainbow_launch_and_wait_an_eighth_as_often(card):
    spec, updates = run_spec("online_rl", **PAPER), 12 * 2
    spec = spec.model_copy(update={"emulator": spec.emulator.model_copy(update={"max_steps": 100})})
    launches, waits, _ = counted(card, trainers_of(spec, 12, pooling(), cuda_graphs=True), 14, 1)
    assert launches / updates < ALONE_IN_0_2["launches"] / 8
    assert sum(waits.values()) / updates < ALONE_IN_0_2["waits"] / 8
    assert counted(card, trainers_of(spec, 12, pooling(), micro_batch=256), 12, 1)[2] == {6 * 2 * 32, 6 * (2 * 32 + 1)}


def pooling():
    return nn.Conv2d(4, 2, 1, 42)


def test_offline_bc_waits_only_when_it_reports(card):
    spec = run_spec("offline_bc", epochs=400, shared_views=True, view_epochs=1)
    _, waits, _ = counted(card, trainers_of(spec, 3, pooling(), cuda_graphs=True), 17, 14)
    assert waits == {"BatchedCloning.step": 1}


def test_one_halfs_work_is_launched_before_the_others_emulators_step(card, monkeypatch):
    events, launch, step = [], HostCopy.__init__, VectorEnv.step
    monkeypatch.setattr(HostCopy, "__init__", lambda each, result: events.append(+1) or launch(each, result))
    monkeypatch.setattr(VectorEnv, "step", lambda envs, actions: events.append(-1) or step(envs, actions))
    spec = run_spec("online_rl")
    learnt(trainers_of(spec, 12, pooling()), 3)
    assert events == [1, 1, *[-1, 1] * 6]  # so one is always in flight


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
    graphed, eager = (
        learnt(
            trainers_of(
                run_spec("online_rl", False),
                1,
                seeded_backbone("tiny_cnn", OBSERVATIONS, 0).append(layer()),
                cuda_graphs=each,
                **compute,
            ),
            14,
            lambda number: monkeypatch.setattr(VariesOnTheHost, "shift", number),
        )
        for each in (True, False)
    )
    torch.testing.assert_close(graphed, eager, rtol=0, atol=0)
    assert line in capsys.readouterr().err
    assert not card.refuses_waits
