"""`atari-pb status`, beside real jobs that run, fail, stop and are killed."""

import os
import re
import signal
import subprocess
import time
from argparse import Namespace

import pytest
import yaml

from atari_pb import UserError, evaluate
from atari_pb.cli.config_flags import started_settings
from atari_pb.config.active_settings import ActiveSettings
from atari_pb.files import write_json
from atari_pb.scheduling.job_logs import attempt
from atari_pb.study.jobs import log_path
from atari_pb.study.study import report_folder
from tests.support.jobs import command, make_here, workflow
from tests.support.made_up import make_up
from tests.support.studies import ONE_RUN, cli, cli_error, study

pytestmark = pytest.mark.usefixtures("quick_starts")

LONG = {"pretrain": {"epochs": 50_000, "checks": 50_000}}


@pytest.fixture
def status(tmp_path, capsys):
    def ask(**overrides):
        config = tmp_path / "mine.yaml"
        config.write_text(yaml.safe_dump(ONE_RUN | {"paths": {"results": str(tmp_path)}} | overrides))
        capsys.readouterr()
        cli("status", "--configfile", config)
        text = capsys.readouterr().out
        return {
            rule: list(map(int, counts.split())) for rule, counts in re.findall(r"^(\w+)((?: +\d+){4})$", text, re.M)
        }, text

    return ask


@pytest.mark.parametrize(
    ("ending", "counts", "words"),
    [(signal.SIGKILL, [0, 0, 1, 0], "ended without a message"), (signal.SIGTERM, [0, 0, 0, 1], "state saved")],
)
@pytest.mark.slow
def test_a_job_runs_until_it_is_killed_or_stopped(tmp_path, status, ending, counts, words):
    planner = workflow(tmp_path, **LONG)
    job = planner.study.runs[0].encoder
    assert status(**LONG)[0]["pretrain"] == [0, 0, 0, 1]
    for parent in job.parents():
        make_here(planner, parent)
    (log := log_path(planner.study.site, job.path)).parent.mkdir(parents=True)
    with log.open("w") as output, subprocess.Popen(command(planner, job), stderr=output) as process:
        output.close()
        try:
            while not any(tmp_path.glob("logs/tensorboard/encoders/*/events.*")):
                assert process.poll() is None
                time.sleep(0.05)
            os.utime(log, (0, 0))  # however long it has been quiet
            found, text = status(**LONG)
        finally:
            process.send_signal(ending)
    assert (found["pretrain"], found["offline_bc"]) == ([0, 1, 0, 0], [0, 0, 0, 1])
    assert f"encoders/{job.name}: " in text
    log.touch()
    found, text = status(**LONG)
    assert found["pretrain"] == counts
    assert words in text


def test_a_failure_has_its_cause_and_its_log_until_its_file_is_made(tmp_path, status):
    planner = workflow(tmp_path)
    (log := log_path(planner.study.site, planner.study.runs[0].job.path)).parent.mkdir(parents=True)
    log.write_text("[10:00:00] steps 5/9\nerror: the disk is full at /data.\n")
    found, text = status()
    assert found["offline_bc"] == [0, 0, 1, 0]
    assert f"the disk is full at /data.\n    see {log}" in text
    assert "Failed" not in status(seeds=[1])[1]
    make_up(planner.reports)
    found, text = status()
    assert [counts[1:] for counts in found.values()] == [[0, 0, 0]] * 4  # the slices too, which nothing needs now
    assert "Failed" not in text


def test_during_a_call_it_describes_that_call_until_a_workflow_starts(tmp_path, monkeypatch, capsys):
    def ask():
        capsys.readouterr()
        cli("status")
        return capsys.readouterr().out

    def interrupted(*arguments, **options):
        seen.append(ask())
        raise KeyboardInterrupt

    seen = []
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("atari_pb.api.child._environment", interrupted)
        evaluate("random", scale="test", games=["Pong"], seeds=[0, 1, 2], baselines=[])
    assert "call of evaluate or pretrain at scale test has 0 of" in seen[0]
    assert re.search(r"offline_bc +0 +0 +0 +3\n", seen[0]) and ask() == seen[0]
    workflow("results").start_workflow()
    assert "The study at scale demo" in ask()


def test_a_job_on_another_machine_runs_until_it_falls_silent(tmp_path):
    log = tmp_path / "a.log"
    log.write_text("This log is locked while the job runs, on node17\n[10:00:00] steps 5/9 (1.0/s, 0:00:04 left)\n")
    assert (attempt(log).state, attempt(log).detail) == ("running", "steps 5/9 (1.0/s, 0:00:04 left)")
    os.utime(log, (time.time() - 3600,) * 2)
    assert attempt(log).state == "failed"


def test_a_named_report_is_read_with_the_settings_that_it_was_started_with(tmp_path):
    def seeds(*config):
        flags = Namespace(configfile=[], config=[f"paths={{results: {tmp_path}}}", *config], scale=None)
        return started_settings(flags)[0].seeds

    def start(name, seed):
        settings = study(seeds=[seed], report={"name": name}, paths={"results": str(tmp_path)}).settings
        active = ActiveSettings(settings, report_folder(settings))
        write_json(active.path, active.content)

    start("a", 7)
    assert seeds() == (7,)
    start("b", 8)
    with pytest.raises(UserError, match="has the reports a, b"):
        seeds()
    start(None, 9)
    assert (seeds(), seeds("report={name: a}"), seeds("report={name: b}")) == ((9,), (7,), (8,))


def test_an_unknown_study_is_refused():
    assert "Did you mean 'atc'" in cli_error("status", "act")


def test_a_job_that_failed_deep_down_shows_its_own_exception(tmp_path):
    frames = '  File "torch/nn/module.py", line 1, in call\n    return self.forward(x)\n' * 2000
    (log := tmp_path / "job.log").write_text(
        f"Traceback (most recent call last):\n{frames}RuntimeError: no bool\nA hint.\n"
    )
    assert attempt(log, over=True).detail == "RuntimeError: no bool"
