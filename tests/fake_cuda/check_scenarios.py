"""Every scenario on the fake card, from training to play."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from atari_pb.models.adapters import OwnNetwork
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.networks import Head, NetworkPolicy
from atari_pb.scenarios.sac import SACContrast
from atari_pb.specs.jobs import FineTunerSpec
from atari_pb.specs.protocol import Augmentation
from atari_pb.specs.site import Compute
from atari_pb.specs.validation import merged
from atari_pb.suites import TASKS
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training import memory_format
from atari_pb.training.devices import Hardware
from atari_pb.training.pretrain import pretrain
from atari_pb.training.workspace import Workspace
from examples.iql import IQL
from examples.lora import LoRA
from tests.fake_cuda.tensors import SETTING_UP
from tests.scenarios.test_ppo import arm_spec
from tests.scenarios.test_sac import CONTRAST
from tests.support.runs import fine_tune_all
from tests.support.studies import ONE_RUN, study, trial

SHORT = {
    "model": {"backbone": "tiny_cnn"},
    "emulator": {"max_steps": 3},
    "offline_bc": {"epochs": 2, "batch_size": 8, "cached_views": 0},
    "online_rl": {"steps": 14, "learning_starts": 12, "updates_per_step": 1, "batch_size": 4, "epsilon": [0, 0]},
    "online_ppo": {"steps": 8, "rollout": 2},
}
SPILLING = {"cache_device_gb": 3e-5, "cache_memory_gb": 3e-5}


def run_spec(scenario, frozen=True, **settings):
    studied = {"scenarios": [scenario], "methods": ["random" if frozen else "e2e_resnet"], scenario: settings}
    return study(**merged(merged(ONE_RUN, SHORT), studied)).runs[0].job.spec


def with_online_atc():
    spec = arm_spec("auxiliary", steps=192)
    return spec.model_copy(update={"emulator": spec.emulator.model_copy(update={"max_steps": 30})})


def sac(frozen=True, contrast=None, **settings):
    """In the toy suite, whose episodes have ten steps."""
    short = {"steps": 4, "learning_starts": 3, "batch_size": 4, "evaluation_episodes": 0} | settings
    games = {"finetune": ["Point"], "pretrain": ["Point"]}
    studied = {"scenarios": ["online_sac"], "methods": ["random" if frozen else "e2e_resnet"], "games": games}
    spec = study(**merged(ONE_RUN, SHORT | studied | {"online_sac": short})).runs[0].job.spec
    return [spec.model_copy(update={"contrast": contrast and SACContrast(**contrast)})]


def sharing_views():
    spec = run_spec("offline_bc", shared_views=True, view_epochs=1)
    return [spec.model_copy(update={"seed": seed}) for seed in (0, 1)]


# Each of five updates of offline BC reports. Rainbow acts 14 times and reads its last loss. Play has three steps.
CLONING = {"BatchedCloning.step": 5, "HostCopy.__array__": 3}
RAINBOW = {"HostCopy.__array__": 14 + 1 + 3}
PPO = {"PPOAgent.act": 8, "PPOAgent.values": 3, "Averages.read": 6, "ActorCritic.act": 3}
SAC = {"SACAgent.choose": 8, "Averages.read": 4, "Actor.act": 10}
FP16 = {"precision": "fp16"}

# The runs of a job, its compute settings, how often each function waits, and the most kilobytes kept for backward.
JOBS = {
    "offline_bc": (lambda: [run_spec("offline_bc")], {}, CLONING, 57),
    "offline_bc, unfrozen": (lambda: [run_spec("offline_bc", False)], {}, CLONING, 952),
    "offline_bc, fp16": (lambda: [run_spec("offline_bc", False)], FP16, CLONING, 1043),
    "offline_bc, cached": (lambda: [run_spec("offline_bc", cached_views=2)], {}, CLONING, 92),
    "offline_bc, cached in memory": (
        lambda: [run_spec("offline_bc", view_epochs=2)],
        {"cache_device_gb": 0},
        CLONING | {"_InMemory.write": 1},
        92,
    ),
    "offline_bc, shared": (
        sharing_views,
        SPILLING,
        CLONING | {"HostCopy.__array__": 6, "_InMemory.write": 2, "_OnDisk.write": 2},
        187,
    ),
    "online_rl": (lambda: [run_spec("online_rl")], {}, RAINBOW, 102),
    "online_rl, unfrozen": (lambda: [run_spec("online_rl", False)], {}, RAINBOW, 599),
    "online_rl, fp16": (lambda: [run_spec("online_rl", False)], FP16, RAINBOW, 599),
    "online_rl, refreshed": (lambda: [run_spec("online_rl", refreshed_views=2)], {}, RAINBOW, 140),
    "online_rl, spilled": (
        lambda: [run_spec("online_rl", cached_views=2)],
        SPILLING,
        RAINBOW | {"_InMemory.write": 3, "_OnDisk.write": 13, "FeatureCache.get": 2, "Replays.stacks": 19},
        140,
    ),
    "online_ppo": (lambda: [run_spec("online_ppo")], {}, PPO, 46),
    "online_ppo, centred": (lambda: [run_spec("online_ppo", centre_features=True)], {}, PPO, 46),
    "online_ppo, unfrozen": (lambda: [run_spec("online_ppo", False)], {}, PPO, 323),
    "online_ppo, fp16": (lambda: [run_spec("online_ppo", False)], FP16, PPO, 323),
    "online_ppo, LSTM": (
        lambda: [run_spec("online_ppo", False, lstm=True)],
        {},
        {"PPOAgent.act": 8, "PPOAgent.values": 3, "Averages.read": 6, "RecurrentActorCritic.act_in": 3},
        365,
    ),
    "online_ppo, with ATC": (
        lambda: [with_online_atc()],
        {},
        {"PPOAgent.act": 64, "PPOAgent.values": 2, "Averages.read": 6, "ActorCritic.act": 30},
        4148,
    ),
    "online_sac": (lambda: sac(frozen=False), {}, SAC, 294),
    "online_sac, fp16": (lambda: sac(frozen=False), FP16, SAC, 294),
    "online_sac, with ATC": (lambda: sac(contrast=CONTRAST), {}, SAC | {"Averages.read": 6}, 218),
    "online_sac, stored latents": (lambda: sac(stored_latents=True), {}, SAC | {"SACAgent.observe": 5}, 50),
}


def run(specs, compute, state_file=None, **more):
    workspaces = [Workspace(Compute(device="cuda", **compute), state_file=state_file, **more) for _ in specs]
    backbone = seeded_backbone("tiny_cnn", TASKS[specs[0].emulator.game].observations, 0)
    return fine_tune_all(specs, backbone, trial_slices(20)[1:], workspaces)


def test_no_scenario_is_left_out():
    assert set(SCENARIOS) <= set(JOBS)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_stays_on_the_card_waits_only_where_it_must_and_keeps_no_more(card, toy_suite, name):
    specs, compute, waits, kept = JOBS[name]
    assert all(each.episodes for each in run(specs(), {"channels_last": True, **compute}))
    assert {place: count for place, count in card.waits.items() if place not in SETTING_UP} == waits
    assert card.most_kept / 1e3 <= 1.02 * kept


@pytest.mark.parametrize(("kind", "cached_views"), [(IQL, 0), (IQL, 1), (LoRA, 0)])
def test_a_finetuner_stays_on_the_card_and_waits_only_to_report_and_to_act(card, kind, cached_views):
    finetuner = FineTunerSpec(objective=kind.__name__, code="", options={})
    spec = run_spec("offline_bc", kind.frozen, cached_views=cached_views).model_copy(update={"finetuner": finetuner})
    specs = [spec.model_copy(update={"seed": seed}) for seed in range(1 + kind.frozen)]
    assert all(each.episodes for each in run(specs, {"channels_last": True}, finetuner=kind))
    assert set(card.waits) - SETTING_UP == {"Averages.read", "FineTunerTrainer._update", "HostCopy.__array__"}


class Brightness(Head):
    def act(self, features, rng):
        return features.flatten().round().cpu().numpy()


def test_play_gives_cudnn_few_sizes_and_acts_as_on_the_bare_batch(card):
    stacks = np.broadcast_to(np.arange(1, 21, dtype=np.uint8)[:, None, None, None], (20, *OBSERVATIONS.shape))
    backbone = nn.Conv2d(4, 1, 1, 84, bias=False)
    nn.init.constant_(backbone.weight, 255 / 4)
    policy = NetworkPolicy(backbone, Brightness(), OBSERVATIONS, Hardware(Compute(device="cuda", precision="fp32")), 0)
    for left in range(20, 0, -1):
        assert policy(stacks[-left:].copy()).tolist() == list(range(21 - left, 21))
    assert card.convolved == {20, 16, 8, 4, 2, 1}


@pytest.mark.parametrize("compute", [{}, SPILLING])
def test_single_frames_are_kept_on_the_card_with_no_more_waiting(card, compute):
    spec = run_spec("offline_bc", cached_views=1).model_copy(
        update={"augmentation": Augmentation(shift=0, intensity=0)}
    )
    network = nn.Conv2d(1, 2, 28, 28)
    network.single_frames = True
    place = Workspace(Compute(device="cuda", channels_last=False, **compute))
    trainer = SCENARIOS["offline_bc"].trainer(spec, OwnNetwork(network, OBSERVATIONS, ""), trial_slices(20)[1:], place)
    assert train(trainer) and trainer.encoder.of_stacks(trial_slices(20)[0].frames[:4][None]).is_cuda
    assert compute or not any("of_stacks" in place or "FrameCache" in place for place in card.waits)


def is_channels_last(backbone):
    return not backbone[1].weight.is_contiguous()


def favour(monkeypatch, channels_last):
    """A card on which that format takes half the time."""
    monkeypatch.setattr(memory_format, "_seconds", lambda network, *_: 1 + (is_channels_last(network) != channels_last))


@pytest.mark.parametrize("faster", [True, False])
def test_the_faster_format_is_chosen_and_a_resumed_run_keeps_it(card, monkeypatch, tmp_path, capsys, faster):
    specs, state = [run_spec("offline_bc", False, epochs=0.4)], tmp_path / "state"
    favour(monkeypatch, faster)
    assert is_channels_last(run(specs, {"save_every_minutes": 1e-9}, state)[0].policy.backbone) == faster
    assert f"channels_last is {'on' if faster else 'off'}" in capsys.readouterr().err

    favour(monkeypatch, not faster)
    assert is_channels_last(run(specs, {}, state)[0].policy.backbone) == faster
    assert "warning" not in capsys.readouterr().err

    assert is_channels_last(run(specs, {"channels_last": not faster}, state)[0].policy.backbone) != faster
    assert f"channels_last {faster}, and resumes with" in capsys.readouterr().err


def test_resumed_pretraining_keeps_its_format_too(card, monkeypatch, tmp_path):
    spec = trial("bc", batch_size=4)
    spec = spec.model_copy(update={"training": spec.training.model_copy(update={"epochs": 0.2})})
    for faster in (True, False):
        favour(monkeypatch, faster)
        workspace = Workspace(Compute(device="cuda", save_every_minutes=1e-9), state_file=tmp_path / "state")
        assert is_channels_last(pretrain(spec, trial_slices(20)[1:], workspace).backbone)


def test_processes_take_the_first_ones_choice(card, monkeypatch):
    favour(monkeypatch, False)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "broadcast_object_list", lambda values: values.__setitem__(0, True))
    hardware, backbone = Hardware(Compute(device="cuda")), seeded_backbone("tiny_cnn", OBSERVATIONS, 0)
    hardware.choose_memory_format(backbone, OBSERVATIONS, 2, learning=True)
    assert is_channels_last(hardware.to_device(backbone))


class Viewing(nn.Sequential):
    def forward(self, images):
        return super().forward(images).view(len(images), -1)


@pytest.mark.parametrize(("kind", "line"), [(nn.Sequential, "2 stacks take"), (Viewing, "the backbone fails with it")])
def test_timing_a_backbone_leaves_it_as_it_was(card, capsys, kind, line):
    hardware, backbone = Hardware(Compute(device="cuda")), kind(nn.Conv2d(4, 8, 28, 28), nn.BatchNorm2d(8))
    before = copy.deepcopy(backbone.state_dict())
    hardware.choose_memory_format(backbone, OBSERVATIONS, 2, learning=True)
    assert line in capsys.readouterr().err
    assert hardware.channels_last in ([False] if kind is Viewing else [True, False])
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in backbone.parameters())
