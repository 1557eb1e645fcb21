"""What jobs ask of SLURM, with scripts in the place of its commands. tests/slurm/ has the real thing."""

import math
import os
import re

import pytest

from atari_pb.cli import doctor
from atari_pb.cost.disk import size
from atari_pb.scheduling.partitions import Limits, Partitions
from atari_pb.scheduling.placement import Placement
from atari_pb.scheduling.planner import Planner
from atari_pb.workflow import load_planner
from tests.support.studies import ONE_RUN, ROOT, Project, study

SCONTROL = """case "$*" in
*partition) cat <<END
PartitionName=usual AllowGroups=ALL Default=YES MaxTime=04:00:00 DefMemPerNode=UNLIMITED MaxMemPerNode=6000
PartitionName=cards Default=NO MaxTime=1-06:00:00 MaxMemPerNode=UNLIMITED
PartitionName=thin Default=NO MaxTime=UNLIMITED MaxMemPerCPU=1000
END
;;
*node) cat <<END
NodeName=a CPUTot=8 Gres=gpu:a100:2(S:0) RealMemory=62000 MemSpecLimit=2000 Partitions=usual,cards,thin OS=Linux 6.1 #1
NodeName=b CPUTot=16 Gres=(null) RealMemory=900000 Partitions=usual,cards,thin CfgTRES=cpu=16,mem=900000M
END
;;
*config) printf 'MaxMemPerNode           = 500000\\nMinJobAge               = 300 sec\\n';;
esac"""


@pytest.fixture
def commands(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    install(scontrol=SCONTROL)
    return install


def test_a_partitions_limits_are_read_from_scontrol(commands):
    partitions = Partitions()
    assert partitions.limits(None, gpu=False) == Limits(6000, 240)
    assert partitions.limits("cards", gpu=True) == Limits(60_000, 1800)
    assert partitions.limits("cards", gpu=False) == Limits(500_000, 1800)
    assert partitions.limits("thin", gpu=False) == Limits(16_000, math.inf)
    assert partitions.limits("cards,thin", gpu=True) == Limits(8000, 1800)
    commands(scontrol="exit 1")
    assert Partitions().limits(None, gpu=True) == Limits()


@pytest.mark.parametrize(("age", "named"), [(300, False), (0, False), (180, True), (120, True), (2, True)])
def test_doctor_names_a_min_job_age_that_can_lose_jobs(commands, age, named):
    commands(scontrol=SCONTROL.replace("300 sec", f"{age} sec"))
    assert any(f"MinJobAge is {age} s" in text for _, text in doctor.slurm(study(**ONE_RUN))) == named


def test_doctor_checks_the_memory_that_a_group_asks_for(commands, tmp_path):
    def planned(runs):
        values = {"methods": ["random"], "scenarios": ["online_rl"], "seeds": [0, 1, 2], "jobs": {"runs_per_job": runs}}
        return study(**ONE_RUN | values | {"scale": "paper", "paths": {"results": str(tmp_path)}})

    planner = Planner(planned(3).settings, cluster=True)
    asked = max(planner.placement.memory_bytes(run.job) for run in planner.study.runs)
    commands(scontrol=SCONTROL.replace("=6000", f"={int(asked / 1e6) - 1}"))
    assert f"{size(asked)} for random-seed0" in list(doctor.slurm(planned(3)))[-1][1]
    assert [state for state, _ in doctor.slurm(planned(1))] == ["ok"]


def test_squeue_is_made_to_list_every_job(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"SQUEUE_PARTITION": "usual"})
    load_planner(ROOT, ONE_RUN, [], cluster=True, remote=False)
    assert [name for name in os.environ if name.startswith("SQUEUE")] == ["SQUEUE_ALL"]


@pytest.fixture(scope="module")
def paper():
    return study("paper", methods=["siammae", "atc"], ablations=["100m"], games={"finetune": ["Klax"]}, seeds=[0])


def attempts(planned, job, **cluster):
    """The memory and the minutes that each attempt of a pre-training job asks for."""
    settings = planned.settings.model_copy(update={"cluster": planned.settings.cluster.model_copy(update=cluster)})
    placement = Placement(settings, cluster=True)
    placement.fit_to(planned.jobs.values(), 5, {})
    asked = placement.resources(16_000, 1440, gpus=lambda _: 1, job=lambda _: job)
    numbers = range(1, placement.retries("pretrain") + 2)
    return [asked["mem_mb"](None, n, "pretrain") for n in numbers], [asked["runtime"](None, n) for n in numbers]


def encoder(planned, variant, name):
    return next(run for run in planned.runs if (run.variant, run.method.name) == (variant, name)).job.inputs["encoder"][
        0
    ]


def test_100m_fits_its_first_request_and_no_retry_passes_a_limit(commands, paper):
    job = encoder(paper, "100m", "atc")
    memory, minutes = attempts(paper, job, gpu_partition="cards")
    assert 1e8 * 350 + 5e9 < memory[0] * 1e6 < 50e9
    assert (max(memory), max(minutes)) == (60_000, 1800)
    memory, minutes = attempts(paper, job, gpu_partition="cards", most_memory_mb=50_000, longest_minutes=600)
    assert (max(memory), max(minutes)) == (50_000, 600)
    memory, minutes = attempts(paper, job, gpu_partition="cards", ask_for_limits=False)
    assert (max(memory), max(minutes)) == (3.5 * memory[0], 2880)


@pytest.mark.parametrize("partition", ["usual", "cards", "thin"])
def test_siammae_fits_its_allocations_with_five_to_spare(commands, paper, partition):
    _, minutes = attempts(paper, encoder(paper, "main", "siammae"), gpu_partition=partition)
    needed = 1e7 * 100 * 36.1e9 / 30e12 / 60  # rows, epochs, counted FLOP a window, and the GPU's rate
    assert needed < sum(minutes[:-5]) < 1.2 * needed


@pytest.mark.slow
def test_the_sbatch_lines_that_the_executor_builds(tmp_path, commands):
    commands(
        sbatch=f'echo "$@" >>{tmp_path}/submitted; exit 1', sinfo="echo 'usual*'", squeue=":", sacct=":", scancel=":"
    )
    config = ONE_RUN | {"jobs": {"gpus_per_pretraining": 2}, "cluster": {"gpu_partition": "cards"}}
    config["pretrain"] = {"checkpoints": [*range(1, 9)], "held_out": None}
    project = Project(tmp_path, config)

    def submitted():
        flags = ["--profile", str(ROOT / "profiles" / "slurm"), "--seconds-between-status-checks", "1"]
        output = project.attempt("encoders", *flags, "--retries", "2", "--slurm-init-seconds-before-status-checks", "1")
        assert (tmp_path / "submitted").exists(), output.stdout
        lines = [line.partition(" --wrap")[0] for line in (tmp_path / "submitted").read_text().splitlines()]
        (tmp_path / "submitted").unlink()
        return lines, [int(re.search(r"--mem (\d+)", line)[1]) for line in lines]

    lines, memory = submitted()  # eight recordings of 1 GB share one submission
    assert memory == [6000] * 3
    for job in study(**config, paths={"results": str(project.results)}).main.pretraining.slices():
        job.path.parent.mkdir(parents=True, exist_ok=True)
        job.path.touch()
    lines, memory = submitted()
    assert all({"--nodes=1", "--gpus=2", "cards"} <= set(line.split()) for line in lines)
    assert memory == [32_000, 48_000, 60_000]
    assert [re.search(r" -t (\d+)", line)[1] for line in lines] == ["1440", "1800", "1800"]
