"""Running single jobs by their command lines, without Snakemake."""

import shlex
import subprocess
from importlib import import_module
from itertools import dropwhile

import torch

from atari_pb.scripts.job import parse_job
from atari_pb.specs.validation import merged
from atari_pb.study.jobs import side_path
from atari_pb.study.layers import load_settings
from atari_pb.study.planner import Planner
from tests.support.studies import ONE_RUN, ROOT


def workflow(folder, **overrides):
    values = merged(ONE_RUN | {"paths": {"results": str(folder)}, "compute": {"device": "cpu"}}, overrides)
    return Planner(load_settings(ROOT, values), cluster=False)


def command(flow, job, threads=1):
    return shlex.split(flow.command(job, threads))


def from_the_module_on(words):
    return dropwhile(lambda word: not word.startswith("atari_pb."), words)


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
        module, *arguments = from_the_module_on(command(flow, job))
        try:
            import_module(module).main(parse_job(arguments)[0])
        finally:
            torch.set_flush_denormal(False)
    return job.path


def state_path(flow, job):
    return side_path(flow.study.site, job.path, "resume") / "state.safetensors"
