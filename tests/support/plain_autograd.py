"""The gradient of one step as the loop works it out, and as plain autograd gives it on the batch in one piece."""

import torch
from torch import nn

from atari_pb.models.adapters import OwnNetwork
from atari_pb.objectives import Targets, WholeBatchObjective
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.contract import gradients
from atari_pb.training.learner import Learner
from tests.support.studies import ROOT, cpu, trial

ROWS = 7
VICREG = ROOT / "examples" / "vicreg.py"


class Dropout(nn.Module):
    """It keeps the masks of its passes with gradients, or else uses those that it is given."""

    def __init__(self):
        super().__init__()
        self.masks, self.given = [], None

    def forward(self, features):
        if self.given is not None:
            return features * self.given.pop(0)
        mask = nn.functional.dropout(torch.ones_like(features), 0.5, self.training)
        self.masks += [mask] * torch.is_grad_enabled()
        return features * mask


class SimCLR(WholeBatchObjective):
    """With a weight that only the loss uses, one that both halves use, labels, targets, and an unused embedding."""

    def __init__(self, parts):
        super().__init__(parts)
        self.encoder, self.shared = parts.encoder(), nn.Linear(parts.latent, parts.latent)
        self.log_scale = nn.Parameter(torch.zeros(()))

    def targets(self, batch):
        return {"brightness": batch.view(0).mean((1, 2, 3))}

    def embed(self, batch):
        views = {view: self.shared(self.encoder(batch.view(0, draw=view), batch.games)) for view in ("one", "other")}
        return views | {"rows": batch.rows, "spare": views["one"].sum(1)}

    def batch_loss(self, embeddings, targets):
        logits = self.shared(embeddings["one"]) @ embeddings["other"].T * self.log_scale.exp()
        return nn.functional.cross_entropy(logits, embeddings["rows"], reduction="none") * targets["brightness"], {}


def learner_of(objective, layer, hardware=None, processes=None):
    """On a backbone that has this layer, and a weight that it never uses."""
    torch.manual_seed(0)
    middle = {"plain": nn.Identity(), "dropout": Dropout(), "batch norm": nn.BatchNorm2d(6)}[layer]
    network = nn.Sequential(nn.Conv2d(4, 6, 14, 14, bias=False), middle, nn.Tanh(), nn.Conv2d(6, 6, 1))
    network.unused = nn.Parameter(torch.zeros(1))
    spec = trial("atc" if objective == "atc" else "bc", batch_size=ROWS)
    name = {"vicreg": "VICReg", "simclr": f"{__name__}:SimCLR"}.get(objective, spec.objective)
    return Learner(
        spec.model_copy(update={"objective": name}),
        trial_slices(),
        hardware or cpu(),
        processes,
        file=VICREG if objective == "vicreg" else None,
        start=OwnNetwork(network, DEFAULT_OBSERVATIONS, "the test"),
    )


def _statistics(objective):
    return {name: buffer for name, buffer in objective.named_buffers() if "running" in name}


def in_the_loop(learner):
    """The gradients, the running statistics, and the dropout masks of this process's rows, view by view."""
    slopes, masks = gradients(learner), getattr(learner.objective.backbone.network[1], "masks", [])
    return slopes, _statistics(learner.objective), [torch.cat(masks[view::2]) for view in (0, 1) if masks]


def plainly(objective, layer, masks):
    plain = learner_of(objective, layer)
    module, (batch,) = plain.objective, plain.batches(plain.read(0), 0, ROWS, 0.0)
    module.backbone.network[1].given = list(masks)
    with torch.no_grad():
        targets = Targets(module.targets(batch), batch.rows)
    whole = isinstance(module, WholeBatchObjective)
    (module.batch_loss(module.embed(batch), targets) if whole else module.loss(batch, targets))[0].mean().backward()
    slopes = {name: weight.grad for name, weight in module.named_parameters() if weight.grad is not None}
    return slopes, _statistics(module)


def assert_as_plain_autograd(objective, layer, shares):
    """`shares` has what `in_the_loop` gave in each process."""
    masks = [torch.cat(parts) for parts in zip(*(share[2] for share in shares), strict=True)]
    assert bool(masks) == (layer == "dropout")
    slopes, statistics = plainly(objective, layer, masks)
    assert slopes["backbone.network.0.weight"].abs().max() > 0
    for found, found_statistics, _ in shares:
        assert found.keys() == slopes.keys()
        largest = max(slope.abs().max() for slope in slopes.values())
        for name, slope in slopes.items():
            torch.testing.assert_close(found[name], slope, rtol=0, atol=2e-3 * slope.abs().max() + 1e-5 * largest)
        torch.testing.assert_close(found_statistics, statistics, rtol=1e-4, atol=1e-6)
