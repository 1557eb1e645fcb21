"""What every scenario must do, on a suite that is not Atari: train, act, save and resume."""

import signal

import numpy as np
import pytest
import torch

from atari_pb import UserError
from atari_pb.errors import Interrupted
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.evaluator import Evaluator
from atari_pb.scenarios.policy_file import read_policy, save_policy
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.specs.task import Discrete
from atari_pb.suites import TASKS
from atari_pb.suites.recording import record_teacher
from atari_pb.training.learner import Learner
from atari_pb.training.resume import Resume
from tests.support.jobs import make_here, workflow
from tests.support.runs import fine_tune
from tests.support.studies import OBJECTIVES, ONE_RUN, cpu, on_cpu, study, trial
from tests.toys.suite import OBSERVATIONS

pytestmark = pytest.mark.usefixtures("toy_suite")
LEARNING = {
    "model": {"backbone": "tiny_cnn", "neck": "flat"},
    "augmentation": {"shift": 1},
    "offline_bc": {"epochs": 4, "lr": 0.01},
    "online_rl": {"steps": 300, "lr": 0.003, "n_step": 1, "gamma": 0, "keep_rate": 0.8, "support": [0, 2], "atoms": 3},
    "online_ppo": {
        "steps": 1200,
        "environments": 4,
        "rollout": 10,
        "epochs": 2,
        "lr": 0.002,
        "gamma": 0,
        "ratio_clip": 0.3,
    },
    "online_sac": {
        "steps": 1250,
        "learning_starts": 800,
        "warm_up_noise": 0.6,
        "batch_size": 32,
        "latent": 16,
        "hidden": 128,
        "gamma": 0,
        "actor_every": 1,
        "evaluate_every": 250,
    },
    "play": {"episodes": 4},
}


def planned(scenario, game=None, frozen=True, pretrain=None):
    game = game or ("Choose" if Discrete in SCENARIOS[scenario].actions else "Point")
    games = {"finetune": [game], "pretrain": [pretrain or game]}
    methods = ["atc"] if pretrain else ["random" if frozen else "e2e_resnet"]
    return study(**ONE_RUN | LEARNING | {"scenarios": [scenario], "games": games, "methods": methods}).runs[0].job


def run(job, workspace):
    slices = [record_teacher(each.spec).opened() for each in job.inputs.get("slices", ())]
    return fine_tune(job.spec, seeded_backbone("tiny_cnn", OBSERVATIONS, 0), slices, workspace)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_every_scenario_trains_acts_saves_and_resumes(tmp_path, monkeypatch, scenario, frozen):
    job, untrained = planned(scenario, frozen=frozen), seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    assert SCENARIOS[scenario].name == scenario
    calm = run(job, on_cpu())
    assert calm.score >= 16  # of 20, where a random player gets 6.7
    assert calm.curve
    assert torch.equal(calm.policy.backbone[1].weight, untrained[1].weight) == frozen, "see spec.trains_backbone"
    assert not any(layer.training for part in (calm.policy.backbone, calm.policy.head) for layer in part.modules())

    save_policy(tmp_path / "policy", job.spec, calm.policy)
    kept = read_policy(tmp_path / "policy", job.spec, untrained, cpu())
    assert Evaluator(job.spec.emulator, job.spec.play, (scenario, 0)).play(kept) == calm.episodes

    workspace, save_if_due = on_cpu(), Resume.save_if_due
    workspace.state_file = tmp_path / "state" / "state.safetensors"
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        late = calm.curve[-1][0] * 3 // 4 + 3  # inside an episode, and after learning has begun

        def pressing_ctrl_c(resume, step, state):
            if step >= late:
                signal.raise_signal(signal.SIGINT)
            save_if_due(resume, step, state)

        patch.setattr(Resume, "save_if_due", pressing_ctrl_c)
        run(job, workspace)
    assert signal.getsignal(signal.SIGINT) is handler
    assert workspace.state_file.exists()
    resumed = run(job, workspace)
    assert (resumed.curve, resumed.episodes) == (calm.curve, calm.episodes)
    torch.testing.assert_close(resumed.policy.head.state_dict(), calm.policy.head.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_scenario_trains_just_the_weights_that_have_requires_grad(scenario):
    job, backbone = planned(scenario, frozen=False), seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    backbone[1].requires_grad_(False)
    before = [weight.clone() for weight in backbone.parameters()]
    slices = [record_teacher(each.spec).opened() for each in job.inputs.get("slices", ())]
    training = job.spec.training
    early = {"learning_starts": 8} if hasattr(training, "learning_starts") else {}
    spec = job.spec.model_copy(update={"training": training.model_copy(update=early)})
    trainer = SCENARIOS[scenario].trainer(spec, backbone, slices, on_cpu())
    with trainer.running():
        while trainer.done < min(12, trainer.steps):
            trainer.step()
    assert list(map(torch.equal, before, backbone.parameters())) == [True, False, False]
    with pytest.raises(UserError, match="none of its weights has requires_grad"):
        SCENARIOS[scenario].trainer(spec, backbone.requires_grad_(False), slices, on_cpu())


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [name for name, each in SCENARIOS.items() if Discrete in each.actions])
@pytest.mark.slow
def test_every_scenario_for_discrete_actions_runs_on_atari(tmp_path, scenario):
    planner = workflow(tmp_path, methods=["random"], scenarios=[scenario])
    job = planner.study.runs[0].job
    assert len(read_run(make_here(planner, job))["episodes"]) == job.spec.play.episodes


def test_a_policy_is_told_its_episodes_and_what_was_executed_and_earned():
    told = []

    def policy(stacks, episodes, last_actions, last_rewards):
        told.append((episodes, last_actions, last_rewards))
        return [0] * len(stacks)

    emulator = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=1000)
    episodes = Evaluator(emulator, Play(episodes=3, epsilon=1), 0).play(policy)
    assert told[0][1:] == (None, None)
    assert len(told[-1][0]) < 3
    for number, episode in enumerate(episodes):
        mine = [
            (actions[at], rewards[at])
            for numbers, actions, rewards in told[1:]
            for at in np.flatnonzero(numbers == number)
        ]
        assert [action for action, _ in mine] == episode.actions[:-1]
        assert sum(reward for _, reward in mine) == episode.score


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.slow
def test_every_objective_takes_other_shapes(name):
    (recording,) = planned("offline_bc").inputs["slices"]
    spec = trial(name, batch_size=4)
    shorter = {key: 2 for key in ("steps", "horizon") if key in spec.options}
    learner = Learner(
        spec.model_copy(update={"options": spec.options | shorter}), [record_teacher(recording.spec).opened()], cpu()
    )
    learner.step(0, learner.read(0))
    assert learner.optimiser.has_moved(learner.objective.backbone)


def test_what_does_not_fit_a_suite_is_refused_before_any_job():
    with pytest.raises(UserError, match="cannot learn Point, whose actions are a box"):
        planned("online_rl", "Point")
    with pytest.raises(UserError, match="Breakout, whose observations are 4 x 84 x 84, and used on 6 x 32 x 48"):
        planned("offline_bc", pretrain="Breakout")
    assert "Choose" in TASKS and len(study("paper", methods="random", ablations=[]).tasks) == 65
