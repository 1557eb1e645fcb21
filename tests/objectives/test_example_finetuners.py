"""The examples' losses and gradients, beside their equations written out."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from atari_pb.objectives import Parts, Targets
from examples.iql import IQL
from examples.lora import LoRA
from tests.support.studies import ROOT, method


def parts(backbone):
    torch.manual_seed(0)
    return Parts(backbone, ["Breakout"], method("random").model, fine_tuning=True)


class Table(nn.Module):
    """A network whose features are the number of a state."""

    def __init__(self, values):
        super().__init__()
        self.values = nn.Parameter(torch.tensor(values))

    def forward(self, states):
        return self.values[states]


def test_iql_has_the_loss_and_the_gradients_of_its_equations():
    iql = IQL(parts(nn.Conv2d(4, 2, 42, 42)), expectile=0.8, beta=2, discount=0.5)
    assert (iql.window.n_step, iql.window.gamma) == (1, 0.5)
    iql.v, iql.policy = Table([1.0, 2.0, 0.0]), Table([[0.0, math.log(3)]] * 3)
    iql.q, iql.average_q = Table([[0.0, 0.5], [4.0, 0.0], [0.0, 0.0]]), Table([[9.0, 1.5], [1.0, 9.0], [3.0, 9.0]])
    batch = SimpleNamespace(
        features=lambda step: torch.tensor([[0, 1, 2], [1, 2, 0]][step]),
        actions=torch.tensor([[1], [0], [0]]),
        n_step_return=torch.tensor([1.0, 0.0, -1.0]),
        discount=torch.tensor([0.5, 0.5, 0.0]),
    )
    with torch.no_grad():
        targets = Targets(iql.targets(batch), torch.arange(3))
    losses, _ = iql.loss(batch, targets)
    # The advantages are 0.5, -1 and 3, whose weight is capped. The returns are 2, 0 and -1.
    assert losses.tolist() == pytest.approx(
        [
            0.8 * 0.25 + 1.5**2 + math.e * math.log(4 / 3),
            0.2 * 1 + 4**2 + math.exp(-2) * math.log(4),
            0.8 * 9 + 1**2 + 100 * math.log(4),
        ]
    )
    losses.sum().backward()
    assert iql.v.values.grad.tolist() == pytest.approx([-0.8, 0.4, -4.8])
    assert iql.q.values.grad.tolist() == [[0, -3], [8, 0], [2, 0]]
    assert iql.average_q.values.grad is None


def test_lora_starts_as_its_backbone_and_clones_through_a_second_path_of_low_rank():
    layer, images, actions = nn.Conv2d(4, 5, 42, 42), torch.rand(3, 4, 84, 84), torch.tensor([[3], [0], [1]])
    plain = layer(images).detach()
    lora = LoRA(parts(layer), rank=2, scale=0.5)
    assert torch.equal(layer(images), plain)
    down, up = (weight for weight in layer.parameters() if weight.requires_grad)
    nn.init.normal_(up)
    features = plain + 0.5 * F.conv2d(F.conv2d(images, down.view(2, 4, 42, 42), stride=42), up[..., None, None])
    expected = -lora.head(features).log_softmax(1)[range(3), actions[:, 0]]
    losses, _ = lora.loss(SimpleNamespace(features=lambda step: layer(images), actions=actions), None)
    found = [(each, *torch.autograd.grad(each.sum(), (down, up))) for each in (losses, expected)]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", ["lora", "iql"])
def test_an_example_fits_a_page(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) <= 40
