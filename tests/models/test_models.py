import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.data.batch import GameIndex
from atari_pb.models.backbones import build_backbone, feature_shape
from atari_pb.models.distributional import project
from atari_pb.models.per_game import PerGameLinear
from atari_pb.models.transformer import grid_code
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training.monitor import effective_rank
from atari_pb.training.optimiser import Optimiser, learning_rate
from tests.support.studies import cpu, method

SHAPES = {"resnet50": (2048, 6, 6), "resnet18": (512, 6, 6), "resnet18_half": (256, 6, 6), "nature_cnn": (64, 7, 7)}
SHAPES |= {"atc_cnn": (64, 7, 7), "atc_cnn_wide": (128, 7, 7), "dmlab_cnn": (64, 9, 9)}
SHAPES |= {"control_cnn": (32, 7, 7), "control_cnn_kaiming": (32, 7, 7)}


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones_have_their_published_sizes(name):
    backbone = build_backbone(name, OBSERVATIONS)
    assert sum(weight.numel() for weight in backbone.parameters()) == BACKBONES[name].parameters
    assert (
        feature_shape(backbone, OBSERVATIONS)[1:] == (6, 6)
        if name not in SHAPES
        else feature_shape(backbone, OBSERVATIONS) == SHAPES[name]
    )


@given(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.sampled_from([(), (2,)]))
def test_per_game_heads_equal_a_loop_forwards_and_backwards(games, tokens):
    head = PerGameLinear(4, 5, 3, std=1.0)
    inputs = torch.randn(len(games), *tokens, 5, requires_grad=True)
    grouped = head(inputs, GameIndex(np.array(games), torch.device("cpu")))
    looped = torch.stack(
        [row @ head.weight[game] + head.bias[game, 0] for row, game in zip(inputs, games, strict=True)]
    )
    torch.testing.assert_close(grouped, looped)
    wanted = [inputs, head.weight, head.bias]
    torch.testing.assert_close(
        *(torch.autograd.grad(output.sin().sum(), wanted) for output in (grouped, looped)), atol=1e-4, rtol=0
    )


def plain_projection(probabilities, reward, discount, support):
    projected, gap = [0.0] * len(support), support[1] - support[0]
    for probability, atom in zip(probabilities, support, strict=True):
        moved = min(max(reward + discount * atom, support[0]), support[-1])
        for place, other in enumerate(support):
            projected[place] += probability * max(0.0, 1 - abs(moved - other) / gap)
    return projected


@given(st.sampled_from([-30, -10, -1, 0, 0.4, 1.3, 10, 30]), st.sampled_from([0, 0.5, 0.97, 1]))
def test_the_projection_equals_a_loop_and_keeps_its_mass(reward, discount):
    support, probabilities = torch.linspace(-10, 10, 51), torch.arange(51.0).cos().softmax(0)[None]
    projected = project(probabilities, torch.tensor([reward]), torch.tensor([discount]), support)[0]
    assert projected.sum().item() == pytest.approx(1, abs=1e-6)
    assert projected.min() >= 0
    assert projected.tolist() == pytest.approx(
        plain_projection(probabilities[0].tolist(), reward, discount, support.tolist()), abs=2e-5
    )


def test_the_grid_code_has_columns_first_and_sines_first():
    code = grid_code(2, 3, 8)[5]  # row 1, column 2
    angles = [2, 0.02, 1, 0.01]
    expected = [
        *map(math.sin, angles[:2]),
        *map(math.cos, angles[:2]),
        *map(math.sin, angles[2:]),
        *map(math.cos, angles[2:]),
    ]
    assert code.tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("compute", [{}, {"fused_optimiser": False}, {"precision": "fp16"}])
def test_the_optimiser_equals_torchs_adamw_with_clipping(compute):
    torch.manual_seed(0)
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    settings = {"betas": (0.9, 0.95), "eps": 1e-4, "weight_decay": 0.1}
    groups = [{"params": [ours.weight]}, {"params": [ours.bias], "lr_scale": 0.5, "weight_decay": 0.0}]
    optimiser = Optimiser(groups, SimpleNamespace(clip=0.5, **settings), cpu(**compute))
    reference = torch.optim.AdamW(
        [{"params": [theirs.weight]}, {"params": [theirs.bias], "lr": 0.05, "weight_decay": 0}], 0.1, **settings
    )
    for inputs in torch.randn(8, 4, 3):
        optimiser.backward(ours(inputs).square().sum())
        optimiser.step(0.1)
        reference.zero_grad()
        theirs(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_an_fp16_overflow_skips_the_step_and_halves_the_scale():
    weight = nn.Parameter(torch.ones(2))
    optimiser = Optimiser(
        [{"params": [weight]}],
        SimpleNamespace(betas=(0.9, 0.99), eps=1e-8, clip=1.0, weight_decay=0),
        cpu(precision="fp16"),
    )
    optimiser.backward(weight.half().sum().float())  # 65,536 is past the largest half
    optimiser.step(0.1)
    assert (weight.tolist(), optimiser.state_dict()["scale"].item()) == ([1, 1], 2**15)
    optimiser.backward(weight.half().sum().float())
    optimiser.step(0.1)
    assert weight.tolist() == pytest.approx([0.9, 0.9])


def test_the_learning_rate_warms_up_and_falls_to_its_floor():
    rates = [learning_rate(method("atc", "paper").training, progress) for progress in (0, 0.05, 0.1, 0.55, 1)]
    assert rates == pytest.approx([3e-5, 1.65e-4, 3e-4, 1.65e-4, 3e-5])


def test_effective_rank_counts_equal_directions():
    assert effective_rank(torch.cat([torch.eye(5), -torch.eye(5)]) + 3) == pytest.approx(5, abs=1e-3)
    assert effective_rank(torch.ones(9, 4)) == 0


@pytest.mark.parametrize("name", ["resnet18_half", "resnet50", "atc_cnn", "small_cnn"])
@pytest.mark.slow
def test_a_backbone_compiles_into_one_graph(name):
    graphs = []
    with torch.device("meta"):
        backbone, images = build_backbone(name, OBSERVATIONS), torch.empty(2, 4, 84, 84)
    torch.compiler.reset()
    backbone.compile(fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    backbone(images)
    assert len(graphs) == 1
