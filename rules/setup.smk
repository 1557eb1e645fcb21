# Loads and checks the config, before any DAG is built.

import atexit
import gc
import sys
import time
from pathlib import Path

from atari_pb.workflow import (
    BENCHMARK,
    DONE,
    PAGE,
    RANKING,
    SCENARIOS,
    SCORES,
    STUDIES,
    ProgressLine,
    ReportJobs,
    UserError,
    banner,
    exit_on_user_error,
    failures,
    listed,
    load_planner,
    what_will_run,
    rule_name,
    start_fork_server,
)


include: "unofficial.smk"


def forced(arguments):
    # A finished file has no inputs, and Snakemake deletes only what it finds on the way to its targets.
    if arguments.forceall or arguments.delete_all_output:
        return {"all"}
    return {*(arguments.forcerun or ()), *(arguments.targets if arguments.force else ())} - {"all"}


def only_looks(arguments):
    flags = "dryrun dag rulegraph filegraph d3dag summary detailed_summary list_rules list_target_rules lint unlock"
    return any(getattr(arguments, flag) for flag in flags.split())


def submitted_together(arguments):
    """By rule, how many jobs share a submission, whose memory is the sum of theirs."""
    return {name: arguments.group_components.get(group, 1) for name, group in arguments.groups.items()}


def of_part(function, study, part):
    """For the report's rules: as a function of their wildcards."""
    return or_exit(lambda wildcards: function(study, part.format_map(wildcards)))


def part_input(role, study, part):
    return of_part(lambda *named: list(getattr(reporting.inputs(*named), role)), study, part)


# A DAG of 20,000 jobs is millions of objects that stay. Looking through them for garbage is wasted time, while
# they are made and again at the exit.
gc.set_threshold(10_000_000)
atexit.register(gc.freeze)
spare_repeated_work()

ARGUMENTS = command_line()
with exit_on_user_error():
    planner = load_planner(
        Path(workflow.basedir),
        config,
        workflow.overwrite_configfiles,
        cluster=ARGUMENTS.executor == "slurm" or not workflow.is_main_process,
        remote=not workflow.is_main_process,
        only_looks=only_looks(ARGUMENTS),
        forced=forced(ARGUMENTS),
        targets=ARGUMENTS.targets or (),
        in_conda=any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method),
    )
placement, reporting = planner.placement, ReportJobs(planner)
RUN_RULES = {name: planner.run_rule(name) for name in SCENARIOS}
let_markers_stand_for_runs()
start_groups_without_lost_data()

if workflow.is_main_process:
    print(banner(planner.settings, config), file=sys.stderr)
    if placement.cluster:
        placement.fit_to(planner.study.jobs.values(), ARGUMENTS.retries, submitted_together(ARGUMENTS))
    limit_resources(placement.limits(), placement.cluster)


wildcard_constraints:
    target="|".join(STUDIES),


ENVIRONMENT = "../envs/atari-pb.yaml"
RUN_AND_LOG = "{params.command} >{log:q} 2>&1 && echo %s >>{log:q}" % DONE
STARTED = time.time()


onstart:
    gc.freeze()
    gc.set_threshold(500_000)
    with exit_on_user_error():
        reporting.claim()
    planner.start_workflow()
    drop_default_rate_limit()
    if planner.forks and "ATARI_PB_FORK_SERVER" not in os.environ:  # or the caller's serves
        start_fork_server()
    if not (planner.settings.jobs.notices or ARGUMENTS.printshellcmds or ARGUMENTS.verbose):
        if reporting.ranks:
            print(what_will_run(planner.study, unchanged=not config.keys() - {"scale"}), file=sys.stderr)
        replace_job_notices(ProgressLine().show)


onerror:
    if failed := failures(planner.results, STARTED):
        print(f"\nFailed jobs: {len(failed):,}.\n{listed(failed)}", file=sys.stderr)
    print("The same command goes on from here. `atari-pb report` reports on what is finished.", file=sys.stderr)
