"""Losses over the whole batch. tests/training/test_processes.py has the same comparison for two processes."""

import numpy as np
import pytest
import torch

from atari_pb import UserError
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.pretrain import pretrain
from tests.support.plain_autograd import VICREG, assert_as_plain_autograd, in_the_loop, learner_of
from tests.support.studies import ROOT, cli, cpu, on_cpu, trial


@pytest.mark.parametrize("micro_batch", [None, 1, 3])
@pytest.mark.parametrize("layer", ["plain", "dropout", "batch norm"])
@pytest.mark.parametrize("objective", ["vicreg", "simclr"])
@pytest.mark.slow
def test_the_gradient_is_plain_autograds_on_the_unsplit_batch(objective, layer, micro_batch):
    assert_as_plain_autograd(
        objective, layer, [in_the_loop(learner_of(objective, layer, cpu(micro_batch=micro_batch)))]
    )


def test_no_pass_holds_more_than_a_micro_batch():
    split, seen = learner_of("vicreg", "plain", cpu(micro_batch=3)), []
    split.objective.backbone.register_forward_pre_hook(lambda _, x: seen.append((len(x[0]), torch.is_grad_enabled())))
    in_the_loop(split)
    assert seen == [(rows, learning) for learning in (False, True) for rows in (3, 3, 3, 3, 1, 1)]


def test_the_loss_scale_of_half_precision_reaches_both_halves():
    hardware = cpu(micro_batch=3, precision="fp16")
    hardware.autocast = cpu().autocast
    slopes, *rest = in_the_loop(learner_of("simclr", "plain", hardware))
    assert_as_plain_autograd("simclr", "plain", [({name: slopes[name] / 2**16 for name in slopes}, *rest)])


def test_vicreg_is_the_papers_equation():
    objective = learner_of("vicreg", "plain").objective
    objective.expander = torch.nn.Identity()
    views = np.random.default_rng(0).normal(size=(2, 6, 3)) * [0.5, 1, 2]
    expected = 25 * ((views[0] - views[1]) ** 2).mean()
    for view in views:
        expected += 12.5 * np.maximum(0, 1 - np.sqrt(view.var(0, ddof=1) + 1e-4)).mean()
        expected += sum(np.cov(view[:, i], view[:, j])[0, 1] ** 2 for i in range(3) for j in range(3) if i != j) / 3
    loss, _ = objective.batch_loss({"one": torch.tensor(views[0]), "other": torch.tensor(views[1])}, None)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch.view(0, draw=view)", "batch.view(0) - batch.view(0).mean(0)", "how the batch is split.*batch_loss"),
        ("batch.games) for", "batch.games).mean(0) for", "one entry per row.*'one' has the shape"),
        ("batch.games) for", "batch.games).detach() for", "gives parts.backbone no gradient"),
        ("terms.items()), terms", "terms.items())", "must return a pair"),
        ("terms.items()), terms", "terms.items()).expand(3), terms", "one value, or one per row"),
        ("def embed", "def embedding", r"must define embed\("),
    ],
)
def test_a_mistake_in_such_an_objective_is_named(tmp_path, old, new, message):
    (file := tmp_path / "mine.py").write_text(VICREG.read_text().replace(old, new))
    spec = trial("bc", batch_size=8).model_copy(update={"objective": "VICReg"})
    with pytest.raises(UserError, match=message):
        pretrain(spec, trial_slices(), on_cpu(micro_batch=4), file=file)


@pytest.mark.slow
def test_check_passes_both_examples_together(capsys):
    with pytest.raises(SystemExit, match="0"):
        backbone = ROOT / "examples" / "small_vit.py:build"
        cli("check", VICREG, "--backbone", backbone, "--set", "model={arguments: {width: 16, depth: 1}}")
    assert "a feature map of 16 x 6 x 6" in capsys.readouterr().out
