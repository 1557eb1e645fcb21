"""Checking a recording against the eager code, with stand-ins for the recording. And the other settings for CUDA."""

import pytest
import torch

from atari_pb import UserError
from atari_pb.models.backbones import feature_shape
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.training.graphs import Graphed
from atari_pb.training.memory_format import lay_out
from tests.support.studies import cpu, study


class Descent:
    """Steps of a ten-thousandth of the weights' size, with noise from torch's generator."""

    def __init__(self):
        self.weights, self.rate = torch.full((4,), 100.0), 0.01

    def step(self, inputs):
        self.weights -= self.rate * (inputs["slope"] + torch.rand(4))
        return inputs["slope"] * 2

    def after(self, step, calls):
        torch.manual_seed(0)
        results = [step({"slope": torch.arange(4.0) + call % 3}) for call in range(calls)]
        return torch.stack(results).tolist(), self.weights.tolist()


def graphed(descent, replay=lambda work, result: result.copy_(work())):
    """With the list that counts its launches."""
    launches = []

    def record(work):
        result = work()
        return lambda: launches.append(replay(work, result)), result

    return Graphed("the step", descent.step, lambda: {"weights": descent.weights}, record), launches


def eagerly(calls):
    descent = Descent()
    return descent.after(descent.step, calls)


def test_a_true_recording_is_used_and_changes_nothing(capsys):
    descent = Descent()
    step, launches = graphed(descent)
    assert descent.after(step, 20) == eagerly(20)
    assert len(launches) == 20
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("replay", "line"),
    [
        (lambda work, result: None, "differs in weights at call 1."),
        (lambda work, result: result.copy_((work(), work())[1]), "differs in weights at call 1."),
        (lambda work, result: work(), "differs in the result at call 2."),
        (lambda work, result: result.copy_(work() * torch.nan), "differs in the result at call 1."),
        (lambda work, result: work() + torch.ones(3), "cannot be recorded as a CUDA graph: The size"),
    ],
)
def test_a_false_recording_is_dropped_before_it_does_harm(capsys, replay, line):
    descent = Descent()
    step, launches = graphed(descent, replay)
    assert descent.after(step, 20) == eagerly(20)
    assert len(launches) <= 2
    (logged,) = capsys.readouterr().err.splitlines()
    assert line in logged
    assert "last agreed" not in logged


def test_a_recording_that_goes_wrong_late_says_which_calls_are_in_doubt(capsys):
    descent = Descent()
    step, launches = graphed(descent, lambda work, result: len(launches) < 2100 and result.copy_(work()))
    descent.after(step, 3100)
    assert len(launches) == 3072
    assert "at call 3,072. It last agreed at call 2,048." in capsys.readouterr().err


@pytest.mark.parametrize("mask", [torch.tensor([True, False]), torch.tensor([0, -torch.inf]), torch.tensor([1, 0])])
@pytest.mark.parametrize("spoilt", [False, True])
def test_a_mask_among_the_state_is_compared_like_the_rest(mask, spoilt):
    def record(work):
        result = work()
        return lambda: spoilt and mask.copy_(mask.flip(0)), result

    step = Graphed("the step", lambda inputs: inputs["x"] * 2, lambda: {"mask": mask}, record)
    assert step({"x": torch.ones(1)}) == 2 and step.fell_back == spoilt


def test_kernels_of_every_size_are_laid_out_as_torch_does_it():
    ours, theirs = (torch.nn.Sequential(torch.nn.Conv2d(4, 3, 1), torch.nn.Conv2d(3, 2, 3)) for _ in range(2))
    for last, memory_format in ((True, torch.channels_last), (False, torch.contiguous_format)):
        lay_out(ours, last)
        assert [each.weight.stride() for each in ours] == [
            each.weight.stride() for each in theirs.to(memory_format=memory_format)
        ]


def test_a_backbone_without_parameters_is_tried_on_the_device_of_its_buffers():
    backbone = torch.nn.BatchNorm2d(4, affine=False, device="meta")
    backbone.forward = lambda images: images - backbone.running_mean[:, None, None]
    assert feature_shape(backbone, DEFAULT_OBSERVATIONS) == (4, 84, 84)


@pytest.mark.parametrize(("precision", "tf32"), [("fp32", False), ("bf16", True)])
def test_fp32_turns_tf32_off(monkeypatch, precision, tf32):
    monkeypatch.setattr(torch, "set_flush_denormal", lambda on: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", not tf32)
    cpu(precision=precision).configure_process()
    assert (torch.backends.cudnn.conv.fp32_precision == "tf32") == tf32
    assert not torch.backends.cuda.matmul.allow_tf32


def test_channels_last_is_auto_true_or_false():
    given = [study(compute={"channels_last": each}).settings.compute for each in ("Auto", True, "false")]
    assert [each.channels_last for each in given] == ["auto", True, False]
    with pytest.raises(UserError, match=r"compute\.channels_last.*should be auto, true or false"):
        study(compute={"channels_last": "sometimes"})
