"""Features that are used again: by several epochs, by several seeds, and in a replay."""

import shutil
import signal

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

from atari_pb.errors import Interrupted
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.feature_cache import MemoryBudget
from atari_pb.scenarios.loop import train_together
from atari_pb.scenarios.offline_bc.trainer import BatchedCloning, CloningTrainer
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.learner import RainbowLearner
from atari_pb.scripts import fine_tune as fine_tune_script
from atari_pb.training.resume import Resume
from tests.support.jobs import make_here, run_here, workflow
from tests.support.studies import ONE_RUN, Project, cpu, on_cpu, study, teacher_slice

pytestmark = pytest.mark.usefixtures("quick_starts")

SHARED = {"cached_views": 0, "shared_views": True, "view_epochs": 2, "epochs": 6, "rows": 64}
THREE_SEEDS = {
    "methods": ["random"],
    "jobs": {"runs_per_job": 3},
    "seeds": [0, 1, 2],
    "offline_bc": SHARED,
    "emulator": {"max_steps": 40},
}


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, images):
        self.seen += [len(images)] * bool(images.any())  # black ones ask for its shape
        return nn.functional.adaptive_avg_pool2d(images, 3)


def specs(scenario="offline_bc", **overrides):
    return [run.job.spec for run in study(**ONE_RUN | THREE_SEEDS | {"scenarios": [scenario]} | overrides).runs]


@pytest.mark.parametrize(("view_epochs", "encodings"), [(1, 6), (2, 3), (2.5, 3), (4, 2), (100, 1)])
@pytest.mark.slow
def test_three_seeds_encode_each_stack_once_for_every_view(view_epochs, encodings):
    three, backbone = specs(offline_bc=SHARED | {"view_epochs": view_epochs}), Counting()
    place, slices = on_cpu(), [teacher_slice("Breakout", 64).opened()]
    results = [CloningTrainer(spec, backbone, slices, place) for spec in three]
    train_together(results, [Resume()] * 3, [place.tensorboard] * 3)
    assert sum(backbone.seen) == 64 * encodings == SCENARIOS["offline_bc"].cost(three[0], 64).forward
    assert len({str(result.curve) for result in results}) == 3


def test_views_change_when_they_are_due_and_are_shared_only_if_asked():
    piece, rows = teacher_slice("Breakout", 64).opened(), np.arange(64)

    def features(spec, step):
        views = BatchedCloning([CloningTrainer(spec, Counting(), [piece], on_cpu())]).views
        views.encode_for(step)
        return views.cache.get(torch.from_numpy(rows))

    (first, second, _), (alone, other, _) = specs(), specs(offline_bc=SHARED | {"shared_views": False})
    assert torch.equal(features(first, 0), features(second, 3))  # two steps are an epoch
    assert (features(first, 3) != features(first, 4)).flatten(1).any(1).all()
    assert not torch.equal(features(alone, 0), features(other, 0))


def test_what_cannot_be_reused_stays_out_of_a_runs_name():
    unfrozen = {"methods": ["e2e_cnn"], "seeds": [0]}
    plain = SHARED | {"shared_views": False, "view_epochs": 1}
    assert specs(**unfrozen) == specs(**unfrozen, offline_bc=plain)
    assert specs(offline_bc=SHARED | {"cached_views": 4}) == specs()


def run_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("runs/*/*/*")}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for seed in THREE_SEEDS["seeds"]:
        flow = workflow(folder, **THREE_SEEDS | {"seeds": [seed]})
        make_here(flow, flow.study.runs[0].job)
    return folder


@pytest.fixture
def without_runs(alone, tmp_path):
    shutil.copytree(alone, tmp_path / "results", ignore=shutil.ignore_patterns("runs"))
    return tmp_path / "results"


@pytest.mark.slow
def test_the_workflow_trains_the_seeds_in_one_job_to_the_files_that_they_have_alone(alone, without_runs):
    project = Project(without_runs.parent, ONE_RUN | THREE_SEEDS | {"compute": {"device": "cpu"}})
    project.run("results/tables/scores.csv")
    assert run_files(without_runs) == run_files(alone)
    assert len({log.resolve() for log in without_runs.glob("logs/runs/*/*/*.log")}) == 1
    assert not [path for path in without_runs.glob("resume/**/*") if path.is_file()]


@pytest.mark.slow
def test_after_two_stops_and_in_another_group_the_files_are_the_same(alone, without_runs, monkeypatch):
    save_if_due, write, written = Resume.save_if_due, fine_tune_script._write, []

    def stopping(resume, step, state):
        resume.stop_signal = signal.SIGTERM * (step == 5)
        save_if_due(resume, step, state)

    def killed_at_the_third(*given):
        written.append(given[0].output)
        if len(written) == 3:
            raise KeyboardInterrupt
        write(*given)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "save_if_due", stopping)
        flow = workflow(without_runs, **THREE_SEEDS | {"seeds": [0, 1]})
        make_here(flow, flow.study.runs[0].job)
    assert len(list(without_runs.glob("resume/**/state.safetensors"))) == 2

    monkeypatch.setattr(fine_tune_script, "_write", killed_at_the_third)
    flow = workflow(without_runs, **THREE_SEEDS)
    first = flow.study.runs[0].job
    with pytest.raises(KeyboardInterrupt):
        make_here(flow, first)
    run_here(flow.command(first))
    assert written[3:] == [written[2]]  # the seeds that had played do not again
    assert run_files(without_runs) == run_files(alone)


def test_a_replay_refreshes_its_views_and_has_the_same_ones_after_a_stop():
    (spec,) = specs("online_rl", seeds=[0], online_rl={"refreshed_views": 3, "replay_size": 60, "cached_views": 4})
    agent, restored = (RainbowAgent(spec, Counting(), Discrete(4), 0, on_cpu()) for _ in range(2))
    learner, slots, held = RainbowLearner([agent], MemoryBudget(cpu())), torch.arange(64), []
    for step, frame in enumerate(teacher_slice("Breakout", 150).opened().frames[:]):
        agent.replay.observe(frame, stack_cleared=not step)
        agent.replay.act(0, 0.0, terminal=False)
        learner.advance(range(0), acts=False)
        held.append(learner.cache.get(slots))
    assert agent.backbone.seen == [4 + 1] * 150  # the one more is the stack to act on
    changed = (torch.stack(held[70:]).diff(dim=0) != 0).flatten(2).any(2).sum(1)
    assert 3.5 < changed.float().mean() <= changed.max() == 4
    learner.advance(range(1), acts=True)
    assert len(agent.backbone.seen) == 150

    restored.restore(agent.state())
    (again := RainbowLearner([restored], MemoryBudget(cpu()))).advance(range(0), acts=False)
    drawable = slots[agent.replay.state()["priorities"] > 0]
    assert len(drawable) > 45
    assert torch.equal(again.cache.get(drawable), held[-1][drawable])
