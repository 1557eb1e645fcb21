"""Running single jobs by their command lines, without Snakemake."""

import shlex
import subprocess
from importlib import import_module
from itertools import dropwhile

import torch

from atari_pb.config.loading import load_settings
from atari_pb.scheduling.planner import Planner
from atari_pb.scripts.job import parse_job
from atari_pb.specs.validation import merged
from atari_pb.study.jobs import side_path
from tests.support.studies import ONE_RUN, ROOT


def workflow(folder, **overrides):
    values = merged(ONE_RUN | {"paths": {"results": str(folder)}, "compute": {"device": "cpu"}}, overrides)
    return Planner(load_settings(ROOT, values), cluster=False)


def command(flow, job, threads=1):
    return shlex.split(flow.command(job, threads))


def run_here(command):
    """A job's command line, in this process."""
    _, *words = dropwhile(lambda word: word != "atari_pb.scripts", shlex.split(command))
    job, arguments = parse_job(words)
    import_module(f"atari_pb.scripts.{arguments.script}").main(job)


def make_inputs(flow, job):
    for parent in job.parents():
        make(flow, parent)


def make(flow, job):
    """Returns the job's log."""
    if job.path.exists():
        return ""
    make_inputs(flow, job)
    result = subprocess.run(command(flow, job), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stderr


def make_here(flow, job):
    """In this process, which saves starting one."""
    if not job.path.exists():
        for parent in job.parents():
            make_here(flow, parent)
        try:
            run_here(flow.command(job))
        finally:
            torch.set_flush_denormal(False)
    return job.path


def state_path(flow, job):
    return side_path(flow.study.site, job.path, "resume") / "state.safetensors"
