"""Run by `make test-slurm`, beside the cluster that cluster.sh starts."""

import importlib.util
import os
import re
import subprocess
import time

import pytest
import torch

from atari_pb import load_encoder
from atari_pb.study.jobs import side_path
from tests.support.studies import ONE_RUN, ROOT, Project, read_csv, study

pytestmark = pytest.mark.skipif(not os.environ.get("INSIDE_TEST_CLUSTER"), reason="run it with `make test-slurm`")
PROFILE = ["--profile", str(ROOT / "profiles" / "slurm"), "--slurm-init-seconds-before-status-checks", "2"]
PROFILE += ["--seconds-between-status-checks", "2"]


def submissions(folder):
    """This folder's jobs, oldest first, as scontrol shows them."""
    lines = subprocess.run(
        ["scontrol", "show", "job", "--oneliner"], capture_output=True, text=True
    ).stdout.splitlines()
    jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines if f"WorkDir={folder} " in line]
    return sorted(jobs, key=lambda job: int(job["JobId"]))


def of_rule(jobs, rule):
    return [job for job in jobs if job["Comment"].startswith(f"rule_{rule}")]


def test_to_figure_4_with_one_job_killed_and_the_config_edited_on_the_way(tmp_path):
    config = {"scale": "test", "methods": ["random", "bc"], "pretrain": {"epochs": 30}, "jobs": {"threads": 3}}
    config |= {"cluster": {"gpu_partition": "cards"}, "compute": {"save_every_minutes": 0.02}}
    project = Project(tmp_path, config)
    with (tmp_path / "output").open("w") as output:
        command = project.command("results/figures/fig4.pdf", *PROFILE, "--config", "play={episodes: 2}")
        process = subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output)
        while not list(project.results.glob("resume/encoders/*/state.safetensors")):
            assert process.poll() is None, (tmp_path / "output").read_text()[-5000:]
            time.sleep(0.1)
        subprocess.run(["scancel", of_rule(submissions(tmp_path), "pretrain")[0]["JobId"]], check=True)
        project.command(offline_bc={"lr": 0.5})  # rewrites the file that later jobs are pointed to
        assert process.wait(1500) == 0, (tmp_path / "output").read_text()[-5000:]

    assert (project.results / "figures" / "fig4.pdf").exists()
    assert "resuming from step" in next(project.results.glob("logs/encoders/bc-*.log")).read_text()
    jobs = submissions(tmp_path)
    killed, again = of_rule(jobs, "pretrain")
    assert (killed["JobState"], again["JobState"]) == ("CANCELLED", "COMPLETED")
    assert (killed["TimeLimit"], again["TimeLimit"]) == ("1-00:00:00", "2-00:00:00")
    assert (killed["MinMemoryNode"], again["MinMemoryNode"]) == ("16000M", "24000M")
    training = [job for rule in ("pretrain", "train_agent", "offline_bc", "online_rl") for job in of_rule(jobs, rule)]
    assert len(training) == 2 + 1 + 6 + 6
    for job in jobs:
        asked = (job["NumCPUs"], job.get("TresPerJob"), job["Partition"])
        if job in training:
            assert asked == ("3", "gres:gpu:1", "cards"), job
        elif "Surround_agent" not in job["Comment"]:
            assert asked[1:] == (None, "usual"), job
    recorded = len(list(project.results.glob("slices/*/teacher-*")))
    assert 0 < len(of_rule(jobs, "recordings")) < recorded


def test_one_job_holds_the_runs_that_step_together_and_one_of_them_fails_alone(tmp_path):
    config = ONE_RUN | {"methods": ["random"], "scenarios": ["online_rl"], "seeds": [0, 1]}
    config["games"] = {"finetune": ["Breakout", "Boxing"]}
    project = Project(tmp_path, config)
    planned = study(**config, paths={"results": str(project.results)})
    runs = [run.job.path for run in planned.runs]
    (damaged := side_path(planned.site, runs[0], "resume") / "state.safetensors").parent.mkdir(parents=True)
    damaged.write_text("damaged")
    targets = [str(path.relative_to(tmp_path)) for path in runs[:3]]
    result = project.attempt(*targets, *PROFILE, "--retries", "1")
    assert result.returncode and "is not a whole resume state" in result.stdout, result.stdout[-5000:]
    assert [path.exists() for path in runs] == [False, True, True, False]
    assert [job["TresPerJob"] for job in of_rule(submissions(tmp_path), "online_rl")] == ["gres:gpu:1"] * 2

    damaged.unlink()
    before = [path.stat().st_mtime_ns for path in runs[1:3]]
    project.run(*targets, "--forcerun", targets[2], *PROFILE)
    assert runs[0].exists()
    assert [path.stat().st_mtime_ns > then for path, then in zip(runs[1:3], before, strict=True)] == [False, True]
    assert len(of_rule(submissions(tmp_path), "online_rl")) == 3


def test_two_nodes_with_two_gpus_each_give_the_encoder_of_one_process(tmp_path):
    config = ONE_RUN | {"methods": ["atc"], "pretrain": {"eps": 1e-3}}
    alone, shared = Project(tmp_path / "alone", config), Project(tmp_path / "shared", config)
    alone.run("encoders")
    shared.run("encoders", *PROFILE, "--retries", "0", jobs={"gpus_per_pretraining": 2, "nodes_per_pretraining": 2})
    (job,) = of_rule(submissions(shared.folder), "pretrain")
    assert (job["NumNodes"], job["NumCPUs"], job["TresPerNode"]) == ("2", "4", "gres:gpu:2")
    assert "in 4 processes" in next(shared.results.glob("logs/encoders/*.log")).read_text()
    weights = [load_encoder(next(project.results.glob("encoders/*"))).state_dict() for project in (alone, shared)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)


def test_two_gpus_wait_for_one_node_and_keep_within_the_partitions_limits(tmp_path):
    """One GPU is free on each node, so a job that did not ask for one node would be split."""
    hold = ["sbatch", "--parsable", "--gres=gpu:1", "--mem=100", "--output=/dev/null", "--wrap=sleep 900"]
    holders = [subprocess.check_output([*hold, "--nodelist", node], text=True).strip() for node in ("n1", "n2")]
    project = Project(tmp_path, ONE_RUN | {"jobs": {"gpus_per_pretraining": 2}, "cluster": {"gpu_partition": "tight"}})
    with (tmp_path / "output").open("w") as output:
        command = project.command("encoders", *PROFILE, "--retries", "0")
        process = subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output)
        while not any(job["Reason"] == "Resources" for job in of_rule(submissions(tmp_path), "pretrain")):
            assert process.poll() is None, (tmp_path / "output").read_text()[-5000:]
            time.sleep(0.5)
        subprocess.run(["scancel", *holders], check=True)
        assert process.wait(600) == 0, (tmp_path / "output").read_text()[-5000:]
    (job,) = of_rule(submissions(tmp_path), "pretrain")
    assert (job["NumNodes"], job["TimeLimit"], job["MinMemoryNode"]) == ("1", "10:00:00", "20000M")
    assert "in 2 processes" in next(project.results.glob("logs/encoders/*.log")).read_text()


@pytest.mark.parametrize(
    ("name", "engine", "rule", "own"),
    [
        ("atc_control", "dm_control", "online_sac", {"multi_task": None, "shift_tasks": []}),
        ("atc_first_person", "vizdoom", "online_ppo", {"shift_chances": []}),
    ],
)
def test_the_other_suites_studies(tmp_path, name, engine, rule, own):
    if not importlib.util.find_spec(engine):
        pytest.skip("needs `make install-suites`")
    studied = {"arms": ["detached"], "objectives": ["atc_residual"], **own}
    project = Project(tmp_path, {"scale": "test", "seeds": [0], name: studied})
    project.run(name, *PROFILE, "--retries", "0")
    assert {row["variant"] for row in read_csv(project.results / name / "tables" / "scores.csv")} == {
        "online",
        "own_task",
    }
    jobs = submissions(tmp_path)
    assert [job["TresPerJob"] for job in of_rule(jobs, rule) + of_rule(jobs, "record_agent")] == ["gres:gpu:1"] * 3
