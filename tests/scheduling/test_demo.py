"""What makes the demo short and readable: the fork server, limits, and what the workflow prints."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import UserError
from atari_pb.config.loading import load_settings
from atari_pb.data.order import batch_numbers, shuffled
from atari_pb.machine import FORK_CLIENT
from atari_pb.report.contents import outputs_of
from atari_pb.report.notes import study_note
from atari_pb.report.reports import Reports
from atari_pb.scheduling.placement import Placement
from tests.support.jobs import command, make, make_inputs, workflow
from tests.support.studies import ROOT, Project, study

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the fork server is for Linux")
JOB = """
import os, sys, time
print(os.getpid(), "torch" in sys.modules, os.getcwd(), os.environ["WORD"], sys.argv[1], flush=True)
if sys.argv[1] == "wait":
    time.sleep(60)
sys.exit(3)
"""


def started(folder, address, argument):
    (folder / "job.py").write_text(JOB)
    environment = os.environ | {"ATARI_PB_FORK_SERVER": address, "WORD": "hello"}
    client = subprocess.Popen(
        [*FORK_CLIENT, "job", argument], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )
    pid, *said = client.stdout.readline().split()
    return client, int(pid), said


@linux_only
@pytest.mark.parametrize("alive", [True, False])
@pytest.mark.slow
def test_a_forked_job_has_its_clients_place_and_status(fork_server, tmp_path, alive):
    client, _, said = started(tmp_path, fork_server if alive else str(tmp_path / "gone"), "go")
    assert (said, client.wait()) == ([str(alive), str(tmp_path), "hello", "go"], 3)


@linux_only
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 128 + 15), (signal.SIGKILL, -9)])
def test_a_forked_job_ends_with_its_client(fork_server, tmp_path, number, status):
    client, pid, _ = started(tmp_path, fork_server, "wait")
    job = psutil.Process(pid)
    time.sleep(1)  # the client passes signals on only once it has heard of the job
    client.send_signal(number)
    assert client.wait() == status
    job.wait(10)


@linux_only
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_a_forked_job_writes_the_same_bytes(fork_server, tmp_path, threads):
    made = []
    for forks in (True, False):
        flow = workflow(tmp_path / str(forks), jobs={"fork_server": forks})
        job = flow.study.runs[0].encoder
        make_inputs(flow, job)
        environment = os.environ | {"ATARI_PB_FORK_SERVER": fork_server}
        subprocess.run(command(flow, job, threads), env=environment, check=True, timeout=120)
        made.append(job.path.read_bytes())
    assert made[0] == made[1] and not make(flow, job)


def test_the_demo_has_every_figure_and_method_and_says_what_it_leaves_out(monkeypatch):
    demo = study("demo")
    of_others = {"figures/beside_paper", "tables/beside_paper", "figures/checkpoints"}
    of_others |= {"figures/raw_scores", "tables/raw_scores", "tables/human_normalised"}
    assert {*Reports(demo).outputs, *of_others} == {output.part for output in outputs_of("all", ())}
    runs = Counter((run.scenario, run.task.distribution) for run in demo.runs if run.variant == "main")
    assert {runs["offline_bc", each] for each in ("id", "near_ood", "far_ood")} == {15 * 3}
    assert "For Online RL, the study is limited: Random, ATC, BC, with seed 0." in study_note(demo)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert Placement(demo.settings, cluster=False).limits()["gpu"] == 8


@pytest.mark.slow
def test_what_a_user_lists_lifts_the_scales_limit_and_not_their_own():
    def online(**overrides):
        return {(run.method.name, run.seed) for run in study("demo", **overrides).runs if run.scenario == "online_rl"}

    assert online(methods=["cql_d"]) == {("cql_d", 0)}
    assert online(seeds=[4]) == {("random", 4), ("atc", 4), ("bc", 4)}
    assert online(methods=["mae", "dt"], limits={"online_rl": {"methods": ["DT"]}}) == {("dt", 0)}
    with pytest.raises(UserError, match="Did you mean 'online_rl'"):
        online(limits={"online": {"seeds": [0]}})
    with pytest.raises(UserError, match="Did you mean 'atc'"):
        online(limits={"online_rl": {"methods": ["atcc"]}})
    with pytest.raises(UserError, match="limits leave no run"):
        online(scenarios=["online_rl"], limits={"online_rl": {"seeds": [7]}})


def test_an_edit_to_the_config_lifts_a_limit_too(tmp_path):
    (tmp_path / "scales").symlink_to(ROOT / "scales")
    (tmp_path / "config.yaml").write_text((ROOT / "config.yaml").read_text().replace("seeds: [0, 1, 2]", "seeds: [5]"))
    limit = load_settings(tmp_path).limits["online_rl"]
    assert (limit.seeds, limit.methods) == (None, ("random", "atc", "bc"))


@pytest.mark.slow
def test_the_workflow_opens_with_its_plan_and_ends_with_the_ranking(tmp_path):
    output = Project(tmp_path).run(jobs={"notices": False}, methods=["random"])
    assert "  Offline BC: 1 method; in Breakout; with 1 seed.\n" in output
    assert "localrule" not in output and "Finished jobid" not in output
    progress, ending = output.split(" so far\n")[-2:]
    assert "[" + "#" * 30 + "]" in progress
    assert ending.split()[:4] == ["Offline", "BC", "ID", "Random"]
    assert ending.endswith("The report is results/report.html\n")
    (log,) = Path(tmp_path, ".snakemake", "log").iterdir()
    assert "localrule" in log.read_text()


@given(st.integers(0, 400), st.sampled_from([1, 64, 9000]), st.sampled_from([500, 8192, 20_000]))
def test_a_batch_is_the_next_part_of_each_epochs_order(step, batch_size, size):
    epochs, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), size)
    expected = [shuffled(places[epochs == epoch], size, 1, epoch) for epoch in np.unique(epochs)]
    assert np.array_equal(batch_numbers(step, batch_size, size, 1), np.concatenate(expected))
