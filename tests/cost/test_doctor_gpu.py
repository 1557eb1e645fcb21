"""`doctor --gpu` with the CPU standing in for the card, and what `plan` makes of its file."""

import json
import re
from dataclasses import replace

import pytest
import torch

from atari_pb.cli import doctor, gpu_trial
from atari_pb.cost.pace import EmulatorSpeed
from atari_pb.cost.speeds import Speeds, Timing, measured_pace, read_speeds, write_speeds
from atari_pb.cost.work import Work
from atari_pb.files import sealed
from atari_pb.models.backbones import Layers
from atari_pb.scenarios.base import Cost
from atari_pb.training.devices import Hardware
from tests.support.studies import cli, cli_error, study

SMALL = ["--scale", "test", "--config", "methods=[bc]", "ablations=[]", "online_ppo={rollout: 4}"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("atari_pb.cost.speeds.visible_gpus", list)
    return tmp_path / "results" / "speeds.json"


@pytest.fixture
def try_gpu(file, monkeypatch, capsys):
    """Gives the exit status and each kind's line. `fault` changes what backbones give on the "card" alone."""
    monkeypatch.setattr(doctor, "_require_gpu", lambda settings: None)
    monkeypatch.setattr(gpu_trial, "_LENGTHS", (1, 1, 4))
    monkeypatch.setattr("gc.collect", lambda: None)  # it frees a card's memory, and is slow in a long test process

    def run(*config, kinds=gpu_trial.KINDS, fault=None):
        def to_device(hardware, module):
            for layer in module.modules():
                if fault and isinstance(layer, Layers) and hardware.compute.keep_policies:  # the reference does not
                    layer.register_forward_hook(lambda _, __, features: fault(features))
            return module

        monkeypatch.setattr(Hardware, "to_device", to_device)
        monkeypatch.setattr(gpu_trial, "KINDS", {name: gpu_trial.KINDS[name] for name in kinds})
        with pytest.raises(SystemExit) as stopped:
            cli("doctor", "--gpu", "--seconds", 0.1, *SMALL, *config)
        return stopped.value.code, re.findall(r"^(ok|FAIL) +[^:]+: +(.*)$", capsys.readouterr().out, re.MULTILINE)

    yield run
    torch.set_flush_denormal(False)


def test_without_a_gpu_it_says_so_in_one_line(file, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    for cards, message in (([], "There is no GPU on this machine"), (["0"], "cannot use this machine's GPU")):
        monkeypatch.setattr(doctor, "visible_gpus", cards.copy)
        assert message in (refusal := cli_error("doctor", "--gpu"))
        assert "\n" not in refusal + capsys.readouterr().out
    assert "compute.device is cpu" in cli_error("doctor", "--gpu", "--config", "compute={device: cpu}")
    assert "--seconds goes with --gpu" in cli_error("doctor", "--seconds", 5)
    assert not file.parent.exists()


@pytest.mark.slow
def test_the_backbone_agrees_and_every_kind_is_timed_and_plan_uses_the_file(try_gpu, file, capsys):
    status, lines = try_gpu("compute={precision: bf16, device: cpu}")
    assert (status, [state for state, _ in lines]) == (0, ["ok"] * 8), lines
    assert re.search(r"0\.00% in fp32 \(5% allowed\) and (?!0\.00)[\d.]+% in bf16", lines[0][1])
    timings = read_speeds(file).timings
    passes = {each.work.kind: each.work.flop / 7.83e6 / each.work.cost.updates for each in timings}
    assert passes == pytest.approx(
        {"pretrain": 4 * 32, "offline_bc": 32, "offline_bc_stored": 0, "offline_bc_unfrozen": 3 * 32}
        | {"online_rl": 2 + 2 * 8, "online_ppo": (8 + 3 * 8) / 2, "play": 1},
        rel=1e-4,
    )
    assert all(each.peak_bytes > 1e8 for each in timings)
    cli("plan", *SMALL, "compute={device: cpu}")
    output = capsys.readouterr().out
    assert "They come from results/speeds.json" in output
    assert "Changed since then: compute.precision." in output


def _wrong_backwards(features):
    return features.detach() + 1.2 * (features - features.detach())


def _nan_in_half(features):
    return features * torch.nan if torch.is_autocast_enabled("cpu") else features


def _nan_when_large(features):
    return features * torch.nan if len(features) > 4 else features


def _broken(features):
    raise RuntimeError("CUDA error: an illegal memory access was encountered\nmore")


def _holds(most, learning):
    def fault(features):
        if len(features) > most and features.requires_grad == learning:
            raise torch.OutOfMemoryError
        return features

    return fault


@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        (None, lambda features: features.roll(1, 1), "in fp32 (5% allowed). Do not train"),
        (None, _wrong_backwards, "by 20.00% in fp32"),
        (None, _nan_in_half, "by nan% in bf16 (70% allowed). Do not train like this: try compute.precision: fp32."),
        ("offline_bc", _nan_when_large, "NaN or infinite features in training"),
        (None, _broken, "a kernel failed: CUDA error: an illegal memory access was encountered Check"),
        ("offline_bc_unfrozen", _holds(20, True), "out of memory. It fits with 'compute={micro_batch: 16}'"),
        ("online_rl", _holds(9, False), "lower online_rl.batch_size"),
    ],
)
@pytest.mark.slow
def test_a_fault_is_a_finding_with_a_hint(try_gpu, file, kind, fault, message):
    status, (*_, (state, text)) = try_gpu(
        "compute={precision: bf16, device: cpu}", kinds=[kind] * bool(kind), fault=fault
    )
    assert (status, state, file.exists()) == (1, "FAIL", False)
    assert message in text


RAINBOW = Work("online_rl", Cost(129, 0, 2, 1), 4.91e9)


def made_up(pass_flop=4.91e9):
    timings = [
        Timing(work=Work("pretrain", Cost(2048, 0, 1), pass_flop), seconds=0.2, peak_bytes=7e9),
        Timing(work=replace(RAINBOW, pass_flop=pass_flop), seconds=0.031, peak_bytes=1e9),
    ]
    emulator = EmulatorSpeed(step_seconds=0.001, start_seconds=0.1, cores=2)
    return Speeds(device="Gpu", device_type="cuda", precision="bf16", date="2025-01-01", backbone="net", compute={},
                  emulator=emulator, timings=timings)  # fmt: skip


def test_a_job_like_the_measured_one_takes_as_long_a_step(file, capsys):
    write_speeds(file, made_up())
    cli("plan", "encoders", "--scale", "paper", "--config", "methods=[atc]", "ablations=[]", "games={finetune: [Pong]}")
    output = capsys.readouterr().out
    assert re.search(rf"^pretrain +1 +{(10 + 1e9 / 512 * 0.2) / 3600:.2f}$", output, re.MULTILINE)
    assert "one job at a time on Gpu" in output
    assert "up to 7.0 GB" in output
    measured = measured_pace(file, study(jobs={"threads": 8}).settings)
    assert measured.seconds([replace(RAINBOW, cost=Cost(1290, 0, 20, 10))]) == pytest.approx(10 + 0.3 + 0.01)
    assert measured.seconds([Work("", Cost(0, 0, 0, 1000), side_by_side=100)]) == pytest.approx(1 + 0.5)


def _edited(change):
    return lambda file: file.write_text(json.dumps(change(json.loads(file.read_text()))))


@pytest.mark.parametrize(
    ("spoil", "config", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:99]), [], "is damaged"),
        (_edited(lambda content: content | {"device": "Cart"}), [], "is damaged: it fails its checksum."),
        (_edited(lambda content: sealed(content | {"timings": []})), [], "is damaged."),
        (_edited(lambda content: sealed(content | {"format_version": 3})), [], "has speeds format 3"),
        (lambda file: None, ["compute={device: cpu}"], "is from Gpu, and compute.device is cpu."),
        (lambda file: write_speeds(file, made_up(1e5)), [], "was measured with net, which is far smaller"),
    ],
)
@pytest.mark.slow
def test_a_file_that_is_damaged_or_does_not_apply_is_named_and_ignored(
    file, monkeypatch, capsys, spoil, config, message
):
    monkeypatch.setattr("atari_pb.cost.timing._seconds_per_call", lambda *_, **__: 0.001)
    write_speeds(file, made_up())
    spoil(file)
    cli("plan", *SMALL, "methods=[random]", "mode_change={games: []}", *config)
    output = capsys.readouterr().out
    assert re.search(f"^results/speeds.json {re.escape(message)}.* It is ignored", output, re.MULTILINE)
    assert "They come from a short measurement" in output
