"""Counted bytes and FLOP, beside real files and real passes."""

from dataclasses import replace
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.cost.counts import footprint, passes_per_window
from atari_pb.cost.disk import Disk
from atari_pb.models.backbones import build_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.loop import state_of, train
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.policy_file import save_policy
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.learner import Learner
from atari_pb.training.resume import Resume, State
from tests.support.studies import OBJECTIVES, ONE_RUN, Project, cli, cpu, numbered_slice, on_cpu, study, trial


def short_slice():
    return numbered_slice(np.zeros(200), [""] * 199 + ["ended"]).opened()


@pytest.mark.parametrize("name", BACKBONES)
def test_the_catalogue_has_each_backbones_output_and_arithmetic(name):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        features = build_backbone(name, DEFAULT_OBSERVATIONS)(torch.zeros(1, *DEFAULT_OBSERVATIONS.shape))
    assert features.shape[1:] == BACKBONES[name].features
    assert counter.get_total_flops() == pytest.approx(BACKBONES[name].flop, rel=0.005)


def stacks_per_window(spec):
    """Those that one real step sends through the backbone, without and with gradients."""
    learner, counts = Learner(spec, trial_slices(), cpu()), [0, 0]

    def count(module, inputs):
        counts[torch.is_grad_enabled()] += len(inputs[0]) / spec.training.batch_size

    for backbone in learner.backbones():
        next(backbone.children()).register_forward_pre_hook(count)
    learner.backward(0, learner.read(0))
    return counts


def test_each_objectives_passes_are_those_that_it_makes():
    for spec in (trial(name, batch_size=2) for name in OBJECTIVES):
        still, learning = stacks_per_window(spec)
        assert 1 <= passes_per_window(spec) / (still + 3 * learning) < 1.25, spec.objective


@pytest.mark.parametrize(
    ("scenario", "kind"), [*product(SCENARIOS, ["random", "e2e_resnet"]), ("online_ppo", "with ATC")]
)
@pytest.mark.slow
def test_a_runs_state_and_policy_have_the_counted_sizes(tmp_path, scenario, kind):
    short = {"online_ppo": {"steps": 192}, "online_rl": {"learning_starts": 78}, "offline_bc": {"epochs": 0.1}}
    if scenario == "online_sac":
        if not find_spec("dm_control"):
            pytest.skip("needs the extra control")
        short = {"games": {"finetune": ["finger_spin"]}, "emulator": {"preset": "fast"}}
        short |= {"model": {"backbone": "control_cnn"}, "online_sac": {"evaluation_episodes": 0}}
    planned = study(**ONE_RUN | short | {"scenarios": [scenario], "methods": [kind.replace("with ATC", "e2e_resnet")]})
    job = planned.runs[0].job
    if kind == "with ATC":
        job = replace(job, spec=job.spec.model_copy(update={"contrast": planned.settings.atc_study.online}))
    backbone = build_backbone(job.spec.model.backbone, planned.tasks[0].spec.observations)
    trainer = SCENARIOS[scenario].trainer(job.spec, backbone, [short_slice()], on_cpu())
    train(trainer)
    Resume(tmp_path / "state").save(state_of(trainer))
    save_policy(tmp_path / "policy", job.spec, NetworkPolicy(*trainer.networks(), DEFAULT_OBSERVATIONS, cpu(), 0))
    for name in ("state", "policy"):
        assert getattr(footprint(job), name) == pytest.approx((tmp_path / name).stat().st_size, rel=0.05), name


@pytest.mark.parametrize("name", ["atc", "bc", "mae", "cql_d"])
def test_pretraining_state_is_counted_within_a_factor_of_two(tmp_path, name):
    job = study(**ONE_RUN | {"methods": [name]}).runs[0].job.inputs["encoder"][0]
    Resume(tmp_path / "state").save(State(Learner(job.spec, [short_slice()], cpu()).state(), {}))
    assert 0.5 < footprint(job).state / (tmp_path / "state").stat().st_size < 2


def test_the_disk_counts_spilled_caches_state_and_policies(capsys):
    config = {"methods": ["random"], "ablations": [], "scenarios": ["offline_bc"], "mode_change": {"games": []}}
    config |= {"games": {"finetune": ["Pong"]}, "offline_bc": {"cached_views": 4}, "compute": {"keep_policies": True}}
    planned = study("paper", **config)
    disk = Disk([run.job for run in planned.runs], planned)
    head = 4 * (2048 * 36 + 2 * 2048 + 2049 * 1024 + 1025 * 512 + 513 * 7)
    assert disk.policies == 3 * head
    assert disk.working(cluster=True) == (200, (3 + 1) * 3 * head, 3 * (50_000 * 4 * 2048 * 36 * 2 - 28e9))
    cli("plan", "--no-timing", "--scale", "paper", "--config", *(f"{key}={value}" for key, value in config.items()))
    assert "200 at a time: up to 130 MB of resume state and 4.5 GB of cached features." in capsys.readouterr().out


@pytest.mark.slow
def test_delete_all_output_reaches_past_finished_files_and_spares_the_rest(tmp_path):
    project, where = Project(tmp_path), {"paths": {"results": str(tmp_path / "results")}}
    planned, other = study(**ONE_RUN | where), study(**ONE_RUN | where | {"pretrain": {"lr": 0.5}})
    run = planned.runs[0].job
    made = [run.path, *(job.path for job in (*run.parents(), *run.inputs["encoder"][0].parents()))]
    made.append(project.results / "tables" / "scores.csv")
    spared = [other.runs[0].job.path, other.runs[0].job.inputs["encoder"][0].path]
    spared += [
        project.results / name for name in ("logs/a.log", "resume/a/state.safetensors", "policies/a", "mine.txt")
    ]
    for path in made + spared:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    project.run("--delete-all-output")
    assert {path for path in project.results.rglob("*") if path.is_file()} == set(spared)
