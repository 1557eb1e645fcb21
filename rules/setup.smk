# Loads and checks the config, before any DAG is built.

import contextlib
import gc
import io
import os
import re
import sys
from pathlib import Path

from snakemake.cli import parse_args

from atari_pb.errors import UserError
from atari_pb.study.active_settings import settings_from_json
from atari_pb.study.layers import load_settings, read_yaml
from atari_pb.study.departures import banner
from atari_pb.study.workflow import Workflow, refuse_dropped_flags


def stop(error):
    """Snakemake would add a traceback to any exception."""
    print(f"error: {error}", file=sys.stderr, flush=True)
    os._exit(1)


def or_exit(function):
    def call(wildcards):
        try:
            return function(wildcards)
        except UserError as error:
            stop(error)

    return call


def command_line():
    """The workflow learns its executor and what is forced only after the Snakefile is read, so read them here."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemExit):
        return parse_args(sys.argv[1:])[1]
    return parse_args([])[1]


def forced(arguments):
    if arguments.forceall:
        return {"all"}
    return {*(arguments.forcerun or ()), *(arguments.targets if arguments.force else ())} - {"all"}


def load_planner():
    arguments = command_line()
    cluster = arguments.executor == "slurm" or not workflow.is_main_process
    # A cluster job may start days later. It takes the main process's settings, and not today's config files.
    if not workflow.is_main_process and (frozen := os.environ.get("ATARI_PB_SETTINGS")):
        settings = settings_from_json(frozen)
    else:
        refuse_dropped_flags(sys.argv)
        for file in arguments.configfile or ():
            read_yaml(Path(file))  # Snakemake has read it too, but lets a key that is given twice pass
        settings = load_settings(Path(workflow.basedir), config, "paper" if cluster else "demo")
    return Workflow(
        settings,
        cluster=cluster,
        remote=not workflow.is_main_process,
        forced=forced(arguments),
        in_conda=any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method),
    )


# A DAG of 20,000 jobs is millions of objects that stay. Looking through them for garbage is wasted time.
gc.set_threshold(500_000)

try:
    planner = load_planner()
except (UserError, OSError) as error:
    stop(error)
placement = planner.placement

if workflow.is_main_process:
    print(banner(planner.settings, config), file=sys.stderr)
    if placement.cluster:
        os.environ.update(ATARI_PB_SETTINGS=planner.active.text)
        # profiles/default's `cores: all` beats --profile, and would cap each job at the login node's cores.
        if not any(re.match(r"--cores|-c", argument) for argument in sys.argv):
            workflow.register_resource("_cores", sys.maxsize)
    for name, limit in placement.limits().items():
        if name not in workflow.global_resources:
            workflow.register_resource(name, limit)

ENVIRONMENT = "../envs/atari-pb.yaml"
RUN_AND_LOG = "{params.command} >{log:q} 2>&1"


onstart:
    # Snakemake's default rate limit is never reached. But with any limit, each finished job leaves a timer that
    # wakes the scheduler every second for good, and after some hundred jobs that takes a whole core.
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == (100, 1):
        workflow.scheduler.job_rate_limiter = None
