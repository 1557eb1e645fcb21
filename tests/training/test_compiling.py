"""A compiled backbone is checked against the eager one."""

import pytest
import torch
from torch import nn

from atari_pb.models.backbones import Layers
from tests.support.studies import cpu


def fails(images):
    raise RuntimeError("no compiler")


@pytest.mark.parametrize(
    ("compiler", "line", "kept"),
    [
        (lambda call: call, "agrees with the eager one", True),
        (lambda call: lambda images: 1.5 * call(images), "its outputs differ by 50%", False),
        (lambda call: fails, "it fails: no compiler", False),
    ],
)
def test_compiled_code_is_used_only_if_it_agrees(monkeypatch, capsys, compiler, line, kept):
    monkeypatch.setattr(torch, "compile", compiler)
    backbone, images = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2)), torch.rand(4, 1, 3, 3)
    expected = backbone(images)
    cpu(compile=True).compile(backbone)
    for _ in range(2):
        assert torch.equal(backbone(images), expected)
    assert capsys.readouterr().err.count(line) == 1
    assert (backbone._compiled_call_impl is not None) == kept
    assert not kept or backbone[1].num_batches_tracked == 3  # the check left no trace


@pytest.mark.parametrize("failing", ["backward", "second shape"])
@pytest.mark.filterwarnings("ignore:Your compiler for AOTAutograd")
def test_a_later_failure_of_the_compiler_falls_back_too(capsys, failing):
    from torch._dynamo.backends.common import aot_autograd

    graphs = []

    def compiler(graph, _):
        graphs.append(graph)
        return fails(graph) if len(graphs) == (2 if failing == "backward" else 3) else graph.forward

    torch.compiler.reset()
    backbone, backend = Layers(nn.Conv2d(1, 2, 3)), aot_autograd(fw_compiler=compiler, bw_compiler=compiler)
    backbone.compile = lambda: nn.Module.compile(backbone, backend=backend)
    cpu(compile=True).compile(backbone)
    for rows in (2, 5):
        backbone(torch.rand(rows, 1, 3, 3)).sum().backward()
    assert backbone[0].bias.grad.tolist() == [7, 7]
    assert "not compiled from here on" in capsys.readouterr().err


def test_auto_compiles_nothing_unless_the_planner_says_so():
    cpu(compile="auto").compile(backbone := nn.Conv2d(1, 1, 1))
    assert backbone._compiled_call_impl is None
