"""Checking a recording against the eager code, with stand-ins for the recording. And the other settings for CUDA."""

import pytest
import torch

from atari_pb import UserError
from atari_pb.training.graphs import Graphed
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
