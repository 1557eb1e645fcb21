"""What a job refuses, so that no wrong number carries a method's name."""

import numpy as np
import pytest
import torch
from torch import nn

from atari_pb import UserError
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.offline_bc.trainer import CloningTrainer
from atari_pb.specs.site import Compute
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.guards import Trial
from atari_pb.training.learner import Learner
from atari_pb.training.pretrain import pretrain
from tests.support.jobs import command, workflow
from tests.support.studies import OBJECTIVES, ONE_RUN, cli, cpu, numbered_slice, on_cpu, study, trial

pytestmark = pytest.mark.usefixtures("quick_starts")

SOURCE = """
import torch
from torch import nn
from atari_pb.objectives import Objective, classify

class Mine(Objective):
    def __init__(self, parts):
        super().__init__(parts)
        self.encoder, self.head = parts.encoder(), nn.Sequential(nn.Linear(parts.latent, 8), {layer})
        self.average, self.own = self.moving_average_of(self.head), nn.Conv2d(4, parts.latent, 84)
        {start}

    def targets(self, batch):
        assert not self.average.training
        z = self.encoder(batch.view(0, draw="other"), batch.games)
        return {{"z": {target}}}

    def loss(self, batch, targets):
        y = self.head({features})
        return {loss}, {{}}

    def parameter_groups(self):
        return {groups}
"""
SOUND = {
    "layer": "nn.Identity()",
    "start": "",
    "target": "self.average(z)",
    "features": "self.encoder(batch.view(0), batch.games)",
    "loss": "(y - targets['z']).square().mean(1)",
    "groups": "[{'params': self.parameters()}]",
}
MIXING = {
    "variance over the batch": {
        "loss": "(y - targets['z']).square().mean(1) + (1 - (y.var(0) + 1e-4).sqrt()).relu().mean()"
    },
    "BatchNorm": {"layer": "nn.BatchNorm1d(8)"},
    "BatchNorm behind dropout": {"layer": "nn.Dropout(0.2), nn.BatchNorm1d(8)"},
    "centred targets": {"target": "self.average(z - z.mean(0))"},
    "labels of the micro-batch": {"loss": "classify(100 * y @ targets.whole_batch['z'].T, torch.arange(len(y)))[0]"},
}


def written(tmp_path, **changes):
    (tmp_path / "mine.py").write_text(SOURCE.format(**SOUND | changes))
    return tmp_path / "mine.py"


def pretrained(file, **compute):
    spec = trial("bc", batch_size=8)
    spec = spec.model_copy(update={"objective": "Mine", "training": spec.training.model_copy(update={"epochs": 0.04})})
    return pretrain(spec, trial_slices(), on_cpu(**compute), file=file)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": "self.own(batch.view(0)).flatten(1)"}, "gives parts.backbone no gradient"),
        ({"features": SOUND["features"] + ".detach()"}, "gives parts.backbone no gradient"),
        ({"features": SOUND["features"] + " * 0"}, "gives parts.backbone no gradient"),
        ({"groups": "[{'params': self.head.parameters()}]"}, "gives parts.backbone no gradient"),
        ({"groups": "[{'params': self.parameters(), 'lr_scale': 0}]"}, "gives parts.backbone no gradient"),
        ({"start": "self.backbone = self.own"}, "replaces self.backbone"),
        ({"groups": "[{'params': self.parameters(), 'lr': 1}]"}, "the key 'lr'.*lr_scale multiplies"),
        ({"groups": "[{'params': self.parameters(), 'betas': (0, 0)}]"}, "the key 'betas'"),
        ({"groups": "[{'params': self.parameters()}, {'params': self.head.parameters()}]"}, "stepped twice"),
    ],
)
def test_an_objective_that_would_not_do_what_it_says_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        pretrained(written(tmp_path, **changes))


@pytest.mark.parametrize("kind", MIXING)
@pytest.mark.slow
def test_a_loss_over_the_batch_runs_whole_and_is_refused_when_split(tmp_path, kind):
    file = written(tmp_path, **MIXING[kind])
    assert pretrained(file, micro_batch=8).details["history"]
    with pytest.raises(UserError, match=r"depends on how the batch is split.*micro_batch: null"):
        pretrained(file, micro_batch=4)


@pytest.mark.parametrize("changes", [{"layer": "nn.Dropout(0.5)"}, {"loss": SOUND["loss"] + " * torch.rand(len(y))"}])
def test_noise_is_not_taken_for_a_loss_over_the_batch(tmp_path, changes):
    assert pretrained(written(tmp_path, **changes), micro_batch=4).details["history"]


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_built_in_objective_passes(name):
    tried = Trial(trial(name), trial_slices())
    assert (tried.reaches_the_backbone(), tried.mixes_rows()) == (True, False)


@pytest.mark.slow
def test_check_gives_batch_norm_a_verdict_with_advice(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        cli("check", written(tmp_path, **MIXING["BatchNorm"]))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("FAIL  splitting"))
    assert "in place of BatchNorm" in line


def test_a_backbone_with_batch_statistics_is_fine_tuned_on_whole_batches():
    spec = study(**ONE_RUN | {"methods": ["e2e_resnet"], "offline_bc": {"epochs": 0.3}}).runs[0].job.spec
    weights = []
    for size in (None, 5):
        torch.manual_seed(0)
        backbone = nn.Sequential(nn.Conv2d(4, 4, 14, 14), nn.BatchNorm2d(4))
        train(CloningTrainer(spec, backbone, trial_slices()[1:], on_cpu(micro_batch=size)))
        weights.append(backbone.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("actions", "stored"), [([3, 255], "uint8"), ([3, 300], "int64"), ([[0.5], [-1]], "float32"), ([0.5, 1], None)]
)
def test_a_slice_never_truncates_actions(actions, stored):
    writer, zeros = SliceWriter("Pong"), np.zeros(2)
    transitions = Transitions(np.zeros((2, 84, 84), np.uint8), np.array(actions), zeros, zeros, zeros)
    if stored is None:
        with pytest.raises(UserError, match=r"cannot hold 0\.5 among its actions"):
            writer.add(transitions)
    else:
        writer.add(transitions)
        assert (writer.opened().actions.tolist(), writer.opened().actions.dtype) == (actions, stored)


@pytest.mark.parametrize("needs_gpu", [True, False])
def test_a_job_that_needs_the_gpu_it_was_given_is_told_so(tmp_path, monkeypatch, needs_gpu):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    planner = workflow(tmp_path, compute={"device": "auto"}, jobs={"needs_gpu": needs_gpu})
    on_gpu = {job.rule for job in planner.study.jobs.values() if '"device": "cuda"' in " ".join(command(planner, job))}
    assert on_gpu == ({"pretrain", "offline_bc"} if needs_gpu else set())


@pytest.mark.parametrize(
    ("listed", "message"), [(False, "finds no such device"), (True, "cannot run a kernel: no kernel image")]
)
def test_a_gpu_that_cannot_launch_a_kernel_stops_the_job(monkeypatch, listed, message):
    def failing(*arguments, **options):
        raise RuntimeError("no kernel image is available\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: listed)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch, "ones", failing)
    with pytest.raises(UserError, match=message):
        Hardware(Compute(device="cuda"))


def test_a_game_that_gives_no_window_stops_pretraining():
    long, short = (
        numbered_slice(np.zeros(40), ends * (40 // len(ends)), game)
        for game, ends in (("Pong", [""]), ("Boxing", ["", "ended"]))
    )
    with pytest.raises(UserError, match="No episode of Boxing is long enough"):
        Learner(trial("atc"), [long.opened(), short.opened()], cpu())
