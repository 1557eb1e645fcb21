import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from atari_pb import UserError
from atari_pb.errors import exit_on_user_error
from atari_pb.training.resume import Resume, State
from tests.support.jobs import command, make, make_inputs, state_path, workflow
from tests.support.namespaces import run_isolated
from tests.support.studies import trial

OFTEN = {"compute": {"save_every_minutes": 0.0003}}
RAINBOW = {"steps": 330, "learning_starts": 30, "replay_size": 120, "cached_views": 2}
CASES = {
    "pretrain": {"methods": ["atc"], "pretrain": {"epochs": 14, "batch_size": 16, "checks": 3}},
    "offline_bc": {"methods": ["e2e_resnet"], "offline_bc": {"epochs": 16, "batch_size": 16}},
    "online_rl": {
        "methods": ["random"],
        "scenarios": ["online_rl"],
        "online_rl": RAINBOW,
        "emulator": {"max_steps": 90},
    },
    "online_ppo": {
        "atc_study": {"games": ["Breakout"], "arms": ["auxiliary"], "objectives": []},
        "online_ppo": {"steps": 1600, "rollout": 16},
        "emulator": {"max_steps": 250},
    },
    "train_agent": {
        "data": {"origin": {"Breakout": "record"}},
        "expert": {"rainbow": {"learning_starts": 30}},
        "emulator": {"max_steps": 90},
    },
}


def job_of(flow, rule):
    study = flow.reports_of("atc").study if rule == "online_ppo" else flow.study
    return next(job for job in study.jobs.values() if job.rule == rule)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, "the job ended before it could be interrupted"
        time.sleep(0.0002)


def start_and_see_a_save(flow, job):
    state = state_path(flow, job)
    before = state.exists() and state.stat().st_mtime_ns
    process = subprocess.Popen(command(flow, job), stderr=subprocess.DEVNULL)
    wait_until(lambda: state.exists() and state.stat().st_mtime_ns != before, process)
    return process


def outputs(job):
    paths = (*job.path.parent.glob(f"{job.name}.*"), *job.path.with_suffix("").glob("*.slice"))
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize("rule", CASES)
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_a_killed_job_ends_with_the_same_bits(tmp_path, rule):
    calm = workflow(tmp_path / "calm", **CASES[rule])
    make_inputs(calm, job_of(calm, rule))
    if (tmp_path / "calm").exists():
        shutil.copytree(tmp_path / "calm", tmp_path / "rough")
    make(calm, job_of(calm, rule))

    rough, rng = workflow(tmp_path / "rough", **CASES[rule], **OFTEN), random.Random(rule)
    job = job_of(rough, rule)
    for moment in ("at random", "while saving", "at random"):
        process = start_and_see_a_save(rough, job)
        if moment == "at random":
            time.sleep(rng.uniform(0.05, 0.4))
        else:
            wait_until(lambda: any(state_path(rough, job).parent.glob(".*")), process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert "resuming from step" in make(workflow(tmp_path / "rough", **CASES[rule]), job)
    assert outputs(job) == outputs(job_of(calm, rule))
    assert not state_path(rough, job).parent.exists()


@pytest.mark.parametrize(("rule", "processes"), [("pretrain", 1), ("pretrain", 2), ("online_rl", 1)])
@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_sigterm_saves_and_stops(tmp_path, rule, processes):
    endless = {"pretrain": {"epochs": 10_000}, "online_rl": {"steps": 100_000}, "emulator": {"max_steps": 10}}
    flow = workflow(tmp_path, **CASES[rule] | endless, jobs={"gpus_per_pretraining": processes})
    job = job_of(flow, rule)
    make_inputs(flow, job)
    process = subprocess.Popen(command(flow, job), stderr=subprocess.PIPE, text=True)
    wait_until(lambda: any((tmp_path / "logs").rglob("events.*")), process)
    assert not state_path(flow, job).exists()
    process.terminate()
    assert "run again to resume" in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert state_path(flow, job).exists()
    assert not job.path.exists()


def test_state_of_other_settings_or_data_is_neither_used_nor_deleted(tmp_path):
    path, spec, data = tmp_path / "state.safetensors", trial("bc"), [{"sha256": "a", "arrays_sha256": ""}]
    Resume(path, spec, data).save(State({"weight": torch.ones(1)}, {"step": 3}))
    for other in ((trial("bc", batch_size=3), data), (spec, [data[0] | {"sha256": "b"}]), (spec, data * 2)):
        with pytest.raises(UserError, match="other settings"):
            Resume(path, *other).load()
    assert Resume(path, spec, data).load().values == {"step": 3}


def test_resuming_holds_no_file_open_and_leaves_the_file_systems_own(tmp_path):
    """NFS turns a replaced file that is still mapped into a hidden one, which cannot be deleted."""
    resume = Resume(tmp_path / "job" / "state.safetensors")
    resume.save(State({"weight": torch.ones(9999)}, {"step": 1}))
    loaded = resume.load()
    assert not [each for each in psutil.Process().memory_maps() if str(tmp_path) in each.path]
    (tmp_path / "job" / ".nfs0001").mkdir()  # unlinking it fails
    resume.save(loaded)
    resume.discard()
    assert [path.name for path in (tmp_path / "job").iterdir()] == [".nfs0001"]


def test_state_with_an_empty_array_is_saved(tmp_path):
    """Replay has one just after an episode's end."""
    resume = Resume(tmp_path / "state.safetensors")
    resume.save(State({"waiting": torch.from_numpy(np.array([], np.int64))}, {"step": 1}))
    assert resume.load()[0]["waiting"].tolist() == []


def fill_the_disk(folder):
    resume = Resume(Path(folder) / "state.safetensors")
    resume.save(State({"weight": torch.ones(150_000)}, {"step": 1}))
    with pytest.raises(SystemExit, match=r"the disk is full at .*state\.safetensors"), exit_on_user_error():
        resume.save(State({"weight": torch.zeros(150_000)}, {"step": 2}))
    tensors, values = resume.load()
    assert values == {"step": 1}
    assert tensors["weight"].all()
    assert [path.name for path in Path(folder).iterdir()] == ["state.safetensors"]


@pytest.mark.slow
def test_a_full_disk_is_named_and_spoils_no_earlier_save(tmp_path):
    run_isolated("mount", f"mount -t tmpfs -o size=1m none {tmp_path}", fill_the_disk, tmp_path)


@pytest.mark.usefixtures("quick_starts")
@pytest.mark.slow
def test_a_kept_epoch_is_that_of_a_run_which_stops_there(tmp_path):
    settings = {"pretrain": {"epochs": 2}, "method_settings": {"bc": {"keep_epochs": [1]}}}
    flow = workflow(tmp_path / "kept", **settings)
    kept = flow.study.runs[1].job.inputs["encoder"][0]
    assert "windows" not in make(flow, kept)  # it was not trained again
    flow = workflow(tmp_path / "stopped", **settings | {"method_settings": {"bc": {"stop_epoch": 1}}})
    make(flow, stopped := job_of(flow, "pretrain"))
    assert (stopped.name, stopped.path.read_bytes()) == (kept.name, kept.path.read_bytes())
