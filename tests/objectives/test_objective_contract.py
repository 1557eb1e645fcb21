import math

import pytest
import torch

from atari_pb import UserError
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.contract import check_objective, gradients
from atari_pb.training.learner import Learner
from atari_pb.training.monitor import Monitor
from atari_pb.training.pretrain import train
from tests.support.studies import OBJECTIVES, ROOT, cli, cli_error, cpu, trial

pytestmark = pytest.mark.usefixtures("quick_starts")

EXAMPLE = ROOT / "examples" / "time_order.py"


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.slow
def test_every_objective_keeps_the_contract(name):
    findings = list(check_objective(trial(name)))
    assert [finding for finding in findings if not finding.kept] == []
    has_averages = name in ("curl", "atc", "r3m", "spr", "spr_idm", "cql_m", "cql_d", "atc_residual", "st_dim")
    assert any("moving" in finding.promise for finding in findings) == has_averages


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.slow
def test_one_step_at_the_papers_sizes(name):
    spec = trial(name, "paper", batch_size=1 if name in ("dt", "spr", "spr_idm") else 2)
    fewer_frames = {"atc_residual": {"sequence": 1}, "cpc": {"warm_up": 1, "gaps": 2}}.get(name, {})
    spec = spec.model_copy(update={"options": spec.options | fewer_frames})
    assert (spec.model.backbone, spec.model.hidden, spec.model.latent) == ("resnet50", 1024, 512)
    learner = Learner(spec, trial_slices(), cpu())
    stem = learner.objective.backbone.stem[0].weight
    before = stem.clone()
    learner.step(0, learner.read(0))
    assert all(map(math.isfinite, learner.metrics.read().values()))
    assert not torch.equal(stem, before)


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.slow
def test_bf16_autocast_gives_nearly_the_same_gradient(name):
    full, half = (
        torch.cat(
            [each.flatten() for each in gradients(Learner(trial(name), trial_slices(), cpu(precision=p))).values()]
        )
        for p in ("fp32", "bf16")
    )
    assert not torch.equal(full, half)
    assert torch.cosine_similarity(full, half, 0) > 0.9


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.slow
def test_no_tensor_is_made_on_the_wrong_device(name):
    """The meta device refuses CPU tensors as a GPU does, and has no values for the host to wait for."""
    hardware = cpu(fused_optimiser=False)
    hardware.device, hardware.autocast = torch.device("meta"), cpu().autocast
    learner = Learner(trial(name), trial_slices(), hardware)
    learner.step(0, learner.read(0))
    assert all(weight.is_meta for weight in learner.objective.parameters())


def test_a_loss_that_is_not_finite_stops_with_the_step_and_the_settings():
    spec = trial("bc")
    spec = spec.model_copy(update={"training": spec.training.model_copy(update={"lr": 1e30})})
    with pytest.raises(UserError, match=r'at step 2\b.*"lr":1e\+?30'):
        train(Learner(spec, trial_slices(), cpu()))


def test_collapse_is_warned_of(capsys):
    learner = Learner(trial("atc"), trial_slices(), cpu())
    assert not Monitor(learner, trial_slices()).measure(0.0)["collapsed"]
    learner.objective.backbone[1].weight.data.zero_()
    assert Monitor(learner, trial_slices()).measure(0.0)["collapsed"]
    assert "collapsed" in capsys.readouterr().err


@pytest.mark.slow
def test_check_passes_the_example(capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    with pytest.raises(SystemExit, match="0"):
        cli("check", EXAMPLE, "--set", "longest_gap=2")
    printed = capsys.readouterr().out
    assert "windows/s" in printed
    assert "peak memory" in printed


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("torch.cat([now, later], 1)", "torch.cat([now, later], 1).detach()", "gradients reach the backbone"),
        ("[now, later]", "[now - now.mean(0), later]", "splitting the batch"),
    ],
)
@pytest.mark.slow
def test_check_fails_a_broken_objective(tmp_path, capsys, old, new, broken):
    (tmp_path / "broken.py").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(SystemExit, match="1"):
        cli("check", tmp_path / "broken.py")
    assert f"FAIL  {broken}" in capsys.readouterr().out


def test_check_names_a_misspelt_setting():
    assert "Did you mean 'longest_gap'" in cli_error("check", EXAMPLE, "--set", "longest=2")


@pytest.mark.parametrize(
    ("subject", "flags", "backbone", "gap"),
    [
        (EXAMPLE, [], "nature_cnn", 2),
        ("mine", [], "nature_cnn", 2),
        ("mine", ["--backbone", "small_cnn", "--set", "longest_gap=3"], "small_cnn", 3),
    ],
)
def test_check_follows_the_config_flags(monkeypatch, subject, flags, backbone, gap):
    specs = []
    monkeypatch.setattr("atari_pb.training.contract.check_objective", lambda spec, *_, **__: specs.append(spec) or [])
    config = [f"method_settings={{mine: {{objective: '{EXAMPLE}', longest_gap: 2}}}}", "model={backbone: nature_cnn}"]
    with pytest.raises(SystemExit, match="0"):
        cli("check", subject, *flags, "--config", *config, "augmentation={shift: 7}")
    (spec,) = specs
    assert (spec.model.backbone, spec.options["longest_gap"], spec.augmentation.shift) == (backbone, gap, 7)
