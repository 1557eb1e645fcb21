# All that reaches past Snakemake's documented interface. pyproject.toml bounds its version for this file's sake, and
# tests/test_snakemake.py tries each part.

import contextlib
import io
import os
import re
import sys

from snakemake.cli import parse_args

from atari_pb.errors import UserError


def command_line():
    """The workflow learns its executor and what is forced only after the Snakefile is read, so read them here."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemExit):
        return parse_args(sys.argv[1:])[1]
    return parse_args([])[1]


def or_exit(function):
    """Snakemake adds a traceback to whatever a rule's function raises, even to SystemExit."""

    def call(wildcards):
        try:
            return function(wildcards)
        except UserError as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
            os._exit(1)

    return call


def limit_resources(limits, cluster):
    """As --resources does, where the user has not."""
    # profiles/default's `cores: all` beats --profile, and would cap each job at the login node's cores.
    if cluster and not any(re.match(r"--cores|-c", argument) for argument in sys.argv):
        workflow.register_resource("_cores", sys.maxsize)
    for name, limit in limits.items():
        if name not in workflow.global_resources:
            workflow.register_resource(name, limit)


def drop_default_rate_limit():
    """It is never reached, and cannot be switched off. But with any limit, each finished job leaves a timer that wakes
    the scheduler every second for good, and after some hundred jobs that takes a whole core."""
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == (100, 1):
        workflow.scheduler.job_rate_limiter = None
