"""What `doctor` says of a GPU, and what an Apple GPU needs, with mocks in their place."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from atari_pb.cli import doctor
from atari_pb.models.backbones import build_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.training.learner import Learner
from atari_pb.training.monitor import Monitor
from atari_pb.training.probes import probe
from tests.support.runs import fine_tune
from tests.support.studies import OBJECTIVES, ONE_RUN, cpu, numbered_slice, on_cpu, study, trial


def program(folder, name, text):
    (folder / name).write_text(text)
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("capability", "driver", "fault", "state", "message"),
    [
        ((8, 6), "13.0", None, "ok", "Gpu (24 GB) runs a kernel"),
        ((12, 1), "13.0", None, "ok", "runs a kernel"),
        ((7, 0), "13.0", "no kernel image", "FAIL", "Gpu is sm_70, and torch"),
        ((10, 0), "13.0", "no kernel image", "FAIL", "Gpu is sm_100"),
        ((8, 0), "12.4", "driver too old", "FAIL", "the driver goes up to CUDA 12.4, and this torch is built for 13.1"),
        (None, "12.4", None, "FAIL", "Update the driver"),
        ((8, 0), "13.0", "CUDA error: device is busy", "FAIL", "cannot run a kernel: CUDA error: device is busy"),
    ],
)
def test_doctor_tries_the_gpu(tmp_path, monkeypatch, capability, driver, fault, state, message):
    def kernel(*_, device):
        if fault:
            raise RuntimeError(fault)
        return torch.zeros(1)

    program(tmp_path, "nvidia-smi", f"#!/bin/sh\necho '| Driver Version: 1.2   CUDA Version: {driver}   |'")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch, "ones", kernel)
    monkeypatch.setattr(torch.version, "cuda", "13.1")
    major, minor = capability or (0, 0)
    answers = {"is_available": bool(capability), "device_count": 1, "set_device": None, "is_bf16_supported": True}
    answers["get_arch_list"] = ["sm_75", "sm_80", "sm_90a", "compute_120"]
    answers["get_device_properties"] = SimpleNamespace(name="Gpu", major=major, minor=minor, total_memory=24e9)
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    ((found, text),) = doctor.gpu(None)
    assert (found, message in text) == (state, True), text


@pytest.mark.parametrize(
    ("launcher", "state"), [("#!/usr/bin/python\nfrom gslib.__main__ import main", "note"), ("#!/bin/sh\n", "ok")]
)
def test_doctor_tells_pips_gsutil_from_the_sdks(tmp_path, monkeypatch, launcher, state):
    program(tmp_path, "gsutil", launcher)
    monkeypatch.setenv("PATH", str(tmp_path))
    planned = study(**ONE_RUN, data={"sources": [{"layout": "dqn_replay", "location": "gs://never-asked"}]})
    found, text = list(doctor.packages(planned))[-1]
    assert (found, "cannot log in" in text) == (state, state == "note")


@pytest.mark.parametrize(("free", "state"), [(10e9, "FAIL"), (100e9, "note"), (900e9, "ok")])
def test_doctor_counts_the_state_of_a_clusters_jobs(tmp_path, monkeypatch, free, state):
    """The results take 4 GB, and each of two dozen experts saves a replay of 7 GB."""
    program(tmp_path, "sbatch", "#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(doctor.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    planned = study("paper", methods=["random"], ablations=[], seeds=[0], jobs={"threads": 10_000})
    monkeypatch.setattr(doctor, "jobs_left", lambda *_: list(planned.jobs.values()))
    assert next(doctor.disk(planned))[0] == state


class AppleGPU(TorchFunctionMode):
    """Follows the tensors that were sent to a device until `cpu()` fetches them, and refuses float64 among them."""

    def __init__(self):
        super().__init__()
        self.on_device = WeakIdKeyDictionary()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.cpu:
            return result.clone()
        if any(
            isinstance(each, torch.device) or (isinstance(each, torch.Tensor) and each in self.on_device)
            for each in tree_leaves((args, kwargs))
        ):
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    assert tensor.dtype != torch.float64, f"{function} gives float64 on the device"
                    self.on_device[tensor] = True
        return result


@pytest.fixture(scope="module")
def slices():
    return [numbered_slice(np.arange(100) % 9 == 0, [""] * 99 + ["ended"]).opened()]


def test_the_stand_in_notices_float64():
    with AppleGPU():
        sent = torch.ones(2).to(torch.device("cpu")) + 1
        assert sent.cpu().double().sum() == 4
        with pytest.raises(AssertionError, match="float64"):
            sent.double()


@pytest.mark.slow
def test_pretraining_and_probes_keep_float64_off_the_device(slices):
    with AppleGPU() as gpu:
        for name in OBJECTIVES:
            learner = Learner(trial(name, batch_size=2), slices, cpu())
            learner.step(0, learner.read(0))
        assert Monitor(Learner(trial("atc", batch_size=32), slices, cpu()), slices).measure(0)["effective_rank"] >= 0
        assert probe(learner.objective.backbone, slices, 30, cpu())["effective_rank"] > 0
        assert gpu.on_device


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_fine_tuning_keeps_float64_off_the_device(slices, toy_suite, scenario):
    short = {"online_ppo": {"steps": 8, "rollout": 4}, "online_rl": {"steps": 16, "learning_starts": 12}}
    short |= {"emulator": {"max_steps": 3}, "offline_bc": {"epochs": 0.5}, "scenarios": [scenario]}
    if scenario == "online_sac":
        short |= {"games": {"pretrain": ["Point"], "finetune": ["Point"]}, "online_sac": {"steps": 32}}
        short["methods"] = ["random"]
    run = study(**ONE_RUN | short).runs[0]
    with AppleGPU() as gpu:
        result = fine_tune(run.job.spec, build_backbone("tiny_cnn", run.task.spec.observations), slices, on_cpu())
        assert result.episodes
        assert gpu.on_device
