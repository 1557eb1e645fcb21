"""An encoder is known by what it does, however it came."""

import json
import sys
import types
from pathlib import Path

import pytest
import torch
from torch import nn

import atari_pb
from atari_pb import UserError
from atari_pb.api.call import calling
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.behaviour import network_behaviour
from atari_pb.models.encoder_file import save_encoder
from atari_pb.suites import DEFAULT_OBSERVATIONS as ATARI
from atari_pb.user_code.behaviour import SEEN
from tests.released.unpack import stored_jobs, unpack
from tests.support.jobs import workflow

pytestmark = pytest.mark.usefixtures("quick_starts")

TINY = {"scale": "test", "games": {"finetune": ["Pong"]}, "baselines": [], "scenarios": "offline_bc"}
CELL = """
import os, types, torch
from torch import nn
GAIN = 1
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop = nn.Conv2d(4, 6, 12, stride=12), nn.Dropout(0.1)
    def forward(self, stacks):
        return self.drop(self.conv(GAIN * stacks).relu()) * float(os.environ.get("MY_GAIN", 1))
def build():
    torch.manual_seed(0)
    return Net()
net = build()
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def built(cell=CELL):
    exec(cell, scope := {"__name__": "__main__"})
    return scope["net"]


def name_of(encoder, **settings):
    """The hash in its run's name."""
    with calling({"encoder": encoder, **settings}, "encoder", TINY) as call:
        return call.study(methods=call.names).runs[0].job.name.rpartition("-")[2]


@pytest.mark.parametrize(
    ("old", "new", "same_frozen", "same_trained"),
    [
        ("GAIN * stacks", "stacks * 2 * GAIN / 2", True, True),
        ("net = build()", "net = build().eval().double()", True, True),
        ("net = build()", "net = build(); net.conv.weight.data *= 1 + 2e-7 * torch.randn(6, 4, 12, 12)", True, True),
        ("net = build()", "net = build(); net.conv.bias.requires_grad_(False)", True, False),
        ("Dropout(0.1)", "Dropout(0.2)", True, False),
        ("self.conv(GAIN * stacks)", "self.conv(GAIN * stacks).detach()", True, False),
        ("net = build()", "net = build(); net.conv.weight.data[0, 0, 0, 0] += 1e-3", False, False),
        (".relu()", ".tanh()", False, False),
        ("GAIN = 1", "GAIN = 2", False, False),
        ('"MY_GAIN", 1', '"MY_GAIN", 2', False, False),
        ("net = build()", "net = build(); net.forward = types.MethodType(lambda me, x: me.conv(x), net)", False, False),
        ("net = build()", "net = torch.compile(build()); net.register_forward_hook(lambda *x: 2 * x[2])", False, False),
    ],
)
@pytest.mark.slow
def test_only_what_changes_its_use_changes_its_name(old, new, same_frozen, same_trained):
    first, second = built(), built(CELL.replace(old, new))
    assert (name_of(first) == name_of(second)) == same_frozen
    assert (name_of(first, frozen=False) == name_of(second, frozen=False)) == same_trained


@pytest.mark.slow
def test_a_module_a_file_and_a_function_are_one_encoder():
    net = seeded_backbone("tiny_cnn", ATARI, 5)
    save_encoder(Path("mine.safetensors"), net.state_dict(), "tiny_cnn", ATARI)
    Path("nets.py").write_text("import atari_pb\ndef build(): return atari_pb.load_encoder('mine.safetensors')")
    first, *others = (atari_pb.evaluate(each, **TINY) for each in (net, "mine.safetensors", "nets.py:build"))
    assert len(list(Path("results/runs").rglob("*.json"))) == 1
    assert [each.scores["file"][0] for each in others] == [first.scores["file"][0]] * 2
    assert atari_pb.load_policy(first.scores["file"][0], code=net)(torch.zeros(4, 84, 84).byte().numpy()) in range(6)
    assert first.versions["torch"] == [torch.__version__]


@pytest.mark.slow
def test_a_hook_on_a_compiled_module_and_torchscript_reach_the_jobs():
    compiled = torch.compile(net := built(), backend="eager")
    compiled.register_forward_hook(lambda *given: -given[2])
    own = {
        "hooked": {"encoder": compiled},
        "traced": {"encoder": torch.jit.trace(net.eval(), torch.rand(1, 4, 84, 84))},
    }
    result = atari_pb.evaluate("hooked", methods=["traced"], method_settings=own, **TINY)
    assert len(set(result.ranking["method"])) == len(list(Path("results/runs").rglob("*.json"))) == 2
    assert not net._forward_hooks


@pytest.mark.slow
def test_a_module_that_would_do_otherwise_in_a_job_is_refused(monkeypatch):
    Path("late.py").write_text("GAIN = 1")
    monkeypatch.setitem(sys.modules, "late", types.SimpleNamespace(GAIN=2))
    with pytest.raises(UserError, match="other outputs in a job than in your process"):
        atari_pb.evaluate(built(CELL.replace("GAIN * stacks", "__import__('late').GAIN * stacks")), **TINY)


@pytest.mark.slow
def test_an_upgraded_package_is_noticed_but_not_by_a_workflow_that_has_started(monkeypatch):
    Path("site-packages").mkdir()
    Path("nets.py").write_text("import sys; sys.path.append('site-' + 'packages')\nfrom mylab import build")

    def name_with(activation):
        Path("site-packages/mylab.py").write_text(CELL.replace("relu", activation))
        return name_of("nets.py:build")

    first = name_with("relu")
    assert name_with("sign") != first
    monkeypatch.setenv(SEEN, "{}")
    assert name_with("relu") == name_with("sign") == first


@pytest.mark.parametrize("backbone", ["small_cnn", "resnet18"])
@pytest.mark.slow
def test_other_rounding_is_the_same_behaviour(backbone):
    net = seeded_backbone(backbone, ATARI, 0)
    here = network_behaviour(net, ATARI, trained=True)
    with torch.backends.mkldnn.flags(enabled=False):  # other kernels, which add in another order
        for weight in net.parameters():
            weight.data *= 1 + 1e-7 * torch.randn_like(weight)
        there = network_behaviour(net, ATARI, trained=True)
    assert here != there and here.matches(there)


@pytest.mark.slow
def test_a_released_encoder_keeps_its_runs_until_it_does_something_else():
    unpack(Path(), "fcb1b18")

    def runs():
        return {path.exists() for path in stored_jobs() if path.name.startswith("theirs-seed")}

    code = Path("net.py").read_text()
    Path("net.py").write_text(f"{code}\nUNUSED = 1\n")
    assert runs() == {True}
    Path("net.py").write_text(
        f"{code}\nimport torch\ntorch.nn.Conv2d.forward = lambda me, x: me._conv_forward(x, -me.weight, None)"
    )
    assert runs() == {False}


@pytest.mark.parametrize(("length", "again"), [(999, False), (1000, True)])
def test_a_run_of_the_first_release_that_could_fill_its_score_counter_is_made_again(length, again):
    def path():
        return workflow("results", emulator={"max_steps": 2000}).study.runs[0].job.path

    (old := path()).parent.mkdir(parents=True)
    old.write_text(json.dumps({"format": "run", "format_version": 1, "episodes": [{"length": length}]}, indent=1))
    assert (path() != old) == again
    old.write_text(old.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert path() == old


@pytest.mark.slow
def test_a_cache_that_nobody_asked_for_and_features_that_overflow_in_training_are_named():
    with pytest.raises(UserError, match=r"map of 4 x 84 x 84 would fill a cache.*compute\.cache_limit_gb"):
        atari_pb.evaluate(nn.Identity(), compute={"cache_limit_gb": 0.01}, **TINY)
    cell = CELL.replace("GAIN * stacks", "stacks / (len(stacks) < 9)")
    with pytest.raises(UserError, match="NaN or infinite features in training"):
        atari_pb.evaluate(built(cell), **TINY)
