# All that reaches past Snakemake's documented interface. pyproject.toml bounds its version for this file's sake, and
# tests/workflow/test_snakemake.py tries each part.

import contextlib
import functools
import io
import logging
import os
import re
import sys
import types

import snakemake.common
import snakemake.rules
from snakemake.cli import parse_args
from snakemake.dag import DAG
from snakemake.io import IOFile, _IOFile
from snakemake.iocontainers import InputFiles
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.rules import Rule
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_interface_logger_plugins.common import LogEvent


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


def replace_job_notices(show):
    """On the terminal, `show(done, total)` takes their place. Warnings, errors and Snakemake's own log stay."""

    def keep(record):
        if getattr(record, "event", None) == LogEvent.PROGRESS:
            show(record.done, record.total)
        return record.levelno > logging.INFO

    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(keep)


def let_markers_stand_for_runs():
    """No rule declares a run's file. Yet it can be a target or an input, and is forced and deleted as an output is."""
    init, file2jobs, register_running, output_for = (
        DAG.init,
        DAG.file2jobs,
        DAG.register_running,
        or_exit(planner.output_for),
    )

    def runs_of(job):
        return RUN_RULES[job.name].unfinished_files(job.wildcards) if job.name in RUN_RULES else []

    async def with_markers(dag, **options):
        dag.targetfiles = set(filter(None, map(output_for, dag.targetfiles)))
        for files in (dag.forcefiles, dag.priorityfiles, dag.untilfiles, dag.omitfiles):
            files.update(list(filter(None, map(output_for, files))))
        # Only a group with runs left is in the DAG, so a marker from an earlier workflow must not count.
        dag.forcerules.update(map(workflow.get_rule, RUN_RULES))
        await init(dag, **options)
        for job in dag.jobs if ARGUMENTS.delete_all_output else ():
            job.output.extend(IOFile(str(path), job.rule) for path in runs_of(job))

    def starting(dag, jobs):
        register_running(dag, jobs)
        if workflow.is_main_process and not (ARGUMENTS.dryrun or ARGUMENTS.touch):
            for job in (each for job in jobs for each in (job if job.is_group() else [job]) if each.attempt == 1):
                for path in runs_of(job):  # those that are forced; a retry keeps what the first attempt made
                    path.unlink(missing_ok=True)

    DAG.init, DAG.register_running = with_markers, starting
    DAG.file2jobs = lambda dag, file, **options: file2jobs(dag, output_for(file) or file, **options)


def start_groups_without_lost_data():
    """When some data cannot be made, Snakemake gives up every job that reads it. A group's other runs need not be."""
    handle_error, lost_jobs, lost = JobScheduler._handle_error, set(), set()

    def give_up(dag, job):
        for each in set(dag.get_job_group(job) or [job]) - lost_jobs:  # the jobs of one submission fail together
            lost_jobs.add(each)
            lost.update(map(str, each.output))
            for reader, files in list(dag.depending[each].items()):
                if reader.name in RUN_RULES and RUN_RULES[reader.name].can_start_without(reader.wildcards, lost):
                    del dag.depending[each][reader], dag._dependencies[reader][each]
                    reader.input = InputFiles(toclone=[file for file in reader.input if file not in files])
                    dag._n_until_ready[reader] -= 1
                    dag.update_ready([reader])
                else:
                    give_up(dag, reader)

    def handled(scheduler, job, **options):
        handle_error(scheduler, job, **options)
        if job in scheduler.failed:
            give_up(scheduler.workflow.dag, next(iter(job)) if job.is_group() else job)

    JobScheduler._handle_error = handled


class PlainFile(_IOFile):
    """An input that is known to have no flags. Snakemake asks each file for them dozens of times."""

    flags, is_storage, is_ancient, storage_object = types.MappingProxyType({}), False, False, None
    __eq__, __hash__ = str.__eq__, str.__hash__

    def check(self):
        """Done once, by `share_inputs`."""


def share_inputs():
    """Snakemake builds and checks a file anew for each job that reads it. The paper's have twelve readers each."""
    expand, plain = Rule._apply_wildcards, {}

    def apply_wildcards(owner, items, *arguments, concretize, **options):
        def shared(name, wildcards, function, incomplete):
            if function is None or getattr(function, "flags", None) or type(name) is not str:
                return concretize(name, wildcards, function, incomplete)
            if name not in plain:
                file = concretize(name, wildcards, function, incomplete)
                if file.flags or file != name:
                    return file
                file.check()
                plain[name] = PlainFile(name, owner)
            return plain[name]

        return expand(
            owner, items, *arguments, concretize=shared if isinstance(items, InputFiles) else concretize, **options
        )

    Rule._apply_wildcards = apply_wildcards


def remember_producers():
    """Snakemake has a table of the job that makes each file, and never fills it. So for each reader of a file it
    matches the rules again, and goes through that job's inputs: a thousand slices, for each run on an encoder."""
    update = DAG.update

    async def remembering(dag, jobs, file=None, known_producers=None, **options):
        producer = await update(dag, jobs, file, known_producers=known_producers, **options)
        if known_producers is not None:
            known_producers[file] = [producer]
        return producer

    DAG.update = remembering


def remember_signatures():
    """Snakemake inspects each of a rule's functions two or three times for every job."""
    remembered = functools.lru_cache(4096)(snakemake.common.get_function_params)
    snakemake.common.get_function_params = snakemake.rules.get_function_params = remembered


def format_commands_once():
    """To print a job, Snakemake formats its command three times, and copies all global names for each."""
    command, log_info, printing = Job.shellcmd.fget, Job.log_info, {}

    def printed(job, *arguments, **options):
        printing[job] = command(job)
        try:
            log_info(job, *arguments, **options)
        finally:
            del printing[job]

    Job.log_info, Job.shellcmd = printed, property(lambda job: printing.get(job) or command(job))


def spare_repeated_work():
    """Each saves over a tenth of the paper's dry run. None changes the DAG, or what is printed."""
    share_inputs()
    remember_producers()
    remember_signatures()
    format_commands_once()
