"""The names that the Snakefile, `rules/` and `profiles/` import. Keep them stable: users' workflow copies use them."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from atari_pb.cli.config_flags import check_snakemakes_flags
from atari_pb.config.departures import banner
from atari_pb.config.loading import load_settings
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError, exit_on_user_error
from atari_pb.forking import start_fork_server
from atari_pb.migrations import move_waiting_runs, refuse_old_rules
from atari_pb.report.output import PAGE, RANKING, SCORES
from atari_pb.scenarios import SCENARIOS
from atari_pb.scheduling.announcements import ProgressLine, what_will_run
from atari_pb.scheduling.job_logs import DONE, failures, listed
from atari_pb.scheduling.partitions import show_all_jobs
from atari_pb.scheduling.planner import Planner, refuse_dropped_flags
from atari_pb.scheduling.report_jobs import ReportJobs, rule_name
from atari_pb.study.study import BENCHMARK, STUDIES
from atari_pb.user_code.behaviour import SEEN

__all__ = [
    "BENCHMARK",
    "DONE",
    "PAGE",
    "RANKING",
    "SCENARIOS",
    "SCORES",
    "STUDIES",
    "ProgressLine",
    "ReportJobs",
    "UserError",
    "banner",
    "check_snakemakes_flags",
    "exit_on_user_error",
    "failures",
    "listed",
    "load_planner",
    "rule_name",
    "start_fork_server",
    "what_will_run",
]  # fmt: skip
_TARGETS, _LONGEST_VARIABLE = "ATARI_PB_TARGETS", 100_000


def load_planner(
    root: Path,
    config: Mapping[str, Any],
    files: Sequence[Path],
    *,
    cluster: bool,
    remote: bool,
    only_looks: bool = True,
    targets: Sequence[str] = (),
    **options: Any,
) -> Planner:
    """Build the planner. `config` is Snakemake's, from `files` and the command line; `options` go to `Planner`.

    With `only_looks`, as in a dry run, the network is not used.
    """
    caller = os.environ.get("ATARI_PB_CALLER")  # the folder in which `evaluate` or `pretrain` was called
    # A cluster job may start days later. It takes the main process's settings, since config files may change.
    if (caller or remote) and (given := os.environ.get("ATARI_PB_SETTINGS")):
        settings = Settings.model_validate(json.loads(given))
        targets = json.loads(os.environ.get(_TARGETS, "[]")) if remote else targets
    else:
        refuse_old_rules(root)
        refuse_dropped_flags(sys.argv)
        settings = load_settings(root, config, "paper" if cluster else "demo", files)
    os.environ.setdefault(SEEN, "{}")
    if cluster and len(json.dumps(targets)) > _LONGEST_VARIABLE:  # too long to pass on, so jobs train whole groups
        targets = ()
    options["targets"] = targets
    with chdir(caller or "."):
        if not (only_looks or remote):
            move_waiting_runs(settings.paths.results.expanduser())
        planner = Planner(settings, cluster=cluster, remote=remote, folder=caller, **options)
        if not (only_looks or remote) and planner.study.data.prove_sources():
            planner = Planner(settings, cluster=cluster, remote=remote, folder=caller, **options)
    if cluster and not remote:
        os.environ["ATARI_PB_SETTINGS"] = settings.model_dump_json()
        os.environ[_TARGETS] = json.dumps(targets)
        show_all_jobs()
    return planner
