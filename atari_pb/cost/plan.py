"""The remaining jobs, downloads, disk space and hours of some targets."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from atari_pb.config.settings import Settings
from atari_pb.cost.by_method import by_method, flop_by_stage
from atari_pb.cost.disk import UNPLUGGED_BYTES, Disk, downloaded_rows, size
from atari_pb.cost.groups import as_scheduled, capacity
from atari_pb.cost.own_networks import with_own_networks
from atari_pb.cost.pace import Pace
from atari_pb.cost.speeds import measured_pace, speeds_path
from atari_pb.cost.work import Work, counted_work
from atari_pb.errors import UserError, unknown_name
from atari_pb.report.reports import Reports
from atari_pb.study.arm import Run
from atari_pb.study.jobs import Job, unfinished
from atari_pb.study.study import BENCHMARK, STUDIES, Study, report_folder
from atari_pb.suites import suite_of

_ORIGINAL_BYTES = 300
"""An upper bound on the bytes per transition in the original files."""
_AGENT_BYTES = 7_000_000


def _needs_by_name(study: Study) -> dict[str, list[Job]]:
    """Return the jobs that each figure or table needs, by name. A figure and a table may share a name."""
    reports, known = Reports(study), defaultdict[str, list[Job]](list)
    for part in reports.parts:
        known[Path(part).name] += reports.needs(part)
    return known


def wanted_by(study: Study, targets: Sequence[str]) -> tuple[list[Job], list[Run]]:
    """Return the jobs that the targets ask for, and all runs of the targets' studies."""
    known = _needs_by_name(study)
    known["all"] = known["report"] = [*chain(*known.values())]
    known |= {"summary": study.everything, "published": [], "encoders": [job for *_, job in study.encoders]}
    known["slices"] = study.slices_left()
    if any(Path(target).stem == "probes" for target in targets):
        known["probes"] = [job for _, job in study.probes]
    wanted: list[Job] = []
    runs, others = list(study.runs), [name for name in STUDIES if name != BENCHMARK]
    for path in map(Path, targets or ["all"]):
        if named := [
            name for name in others if path == Path(name) or path.is_relative_to(report_folder(study.settings, name))
        ]:
            other = STUDIES[named[0]](study.settings)
            wanted += _needs_by_name(other).get(path.stem) or other.everything
            runs += other.runs
        elif path in study.jobs:
            wanted.append(study.jobs[path])
        elif path.stem in known:
            wanted += known[path.stem]
        else:
            raise unknown_name("target", path.stem, [*known, *others])
    return wanted, runs


def jobs_left(study: Study, targets: Sequence[str]) -> list[Job]:
    """Return the unfinished jobs of Snakemake targets, or of figures and tables given by bare name."""
    return unfinished(wanted_by(study, targets)[0])


def _pace_here(settings: Settings) -> tuple[Pace, list[str]]:
    """Return the pace saved by `doctor --gpu`, or else measure it. Also return why a saved pace was ignored."""
    path, ignored = speeds_path(settings), []
    if path.exists():
        try:
            return measured_pace(path, settings), []
        except UserError as error:
            ignored = [f"{error} It is ignored; `atari-pb doctor --gpu` rewrites it."]
    from atari_pb.cost.timing import timed_pace

    return timed_pace(settings.compute, settings.jobs.threads), ignored


def estimate(study: Study, jobs: Sequence[Job]) -> dict[Job, float]:
    """Estimate the seconds that each job adds to the total wall-clock time on this machine, using all cores."""
    settings, budget = study.settings, capacity(study.settings, cluster=False)
    groups, pace = as_scheduled(jobs, study, budget), _pace_here(settings)[0]
    work = with_own_networks(counted_work(groups), settings, timed=True, counted=False)
    # Jobs that share a GPU share its speed, and a stage with few jobs leaves cores idle.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = max(1, budget.workers // settings.jobs.per_gpu if budget.on_gpu else cores // settings.jobs.threads)
    in_stage = Counter(group[0].rule for group in groups)
    return {job: pace.seconds(work[job]) / min(workers, in_stage[job.rule]) for job in jobs}


def _where_hours_go(work: Sequence[Work], pace: Pace, hours: float) -> str:
    networks, emulator = (sum(map(seconds, work)) / 3600 for seconds in (pace.network_seconds, pace.emulator_seconds))
    line = (
        f"Of the hours, {networks:,.2f} go to the networks, {emulator:,.2f} to the emulator on the CPU, and "
        f"{hours - networks - emulator:,.2f} to starting jobs."
    )
    return f"{line} The emulator is the larger part, and no GPU speeds it up." if emulator > networks else line


def _arithmetic(work: Mapping[Job, Sequence[Work]]) -> list[str]:
    flop = flop_by_stage(work)
    total = sum(flop.values())
    shares = ", ".join(f"{stage} {each / total:.1%}" for stage, each in flop.items())
    return [f"Arithmetic: {total / 1e15:,.2f} PFLOP, counted ({shares})."] if flop else []


def describe(study: Study, targets: Sequence[str] = (), timing: bool = True, gpu: Pace | None = None) -> str:
    """Return the text of `atari-pb plan`. Hours are for the pace `gpu` if given, or else for this machine."""
    settings = study.settings
    wanted, runs = wanted_by(study, targets)
    jobs = unfinished(wanted)
    groups = as_scheduled(jobs, study, capacity(settings, cluster=gpu is not None))
    by_rule: dict[str, list[list[Job]]] = defaultdict(list)
    for group in groups:
        by_rule[group[0].rule].append(group)
    work, hours, footer = counted_work(groups), dict[Job, float](), []
    pace, ignored = _pace_here(settings) if timing and jobs and not gpu else (gpu, [])
    try:  # do not time networks here if the pace is from `doctor --gpu` (it has factors), which may have run elsewhere
        work = with_own_networks(work, settings, timed=bool(pace and not gpu and not pace.factors))
    except UserError as error:
        work, pace, footer = {job: [] for job in jobs}, None, [f"No hours are given. {error}"]
    if pace and timing and jobs:
        hours = {job: pace.seconds(work[job]) / 3600 for job in jobs}
        footer = [_where_hours_go([*chain(*work.values())], pace, sum(hours.values())), *ignored, *pace.basis]
        footer += filter(None, dict.fromkeys(suite_of(run.task.game).unplanned_time(run.task.game) for run in runs))
        methods = by_method(hours, runs, "estimated hours" if gpu else "hours")
    else:
        methods = by_method({job: sum(part.flop for part in work[job]) / 1e15 for job in jobs}, runs, "PFLOP")
    rows, agents = downloaded_rows(jobs), len(by_rule.get("download_agent", ()))
    fetched = f"at most {size(rows * _ORIGINAL_BYTES)}, or {size(rows * UNPLUGGED_BYTES)} from RL Unplugged"
    downloads = [f"{rows:,} transitions, {fetched}"] if rows else []
    downloads += [f"DQN checkpoints, at most {size(agents * _AGENT_BYTES)}"] if agents else []
    return "\n".join(
        [
            f"Scale {settings.scale}: what is left to do for {', '.join(targets) or 'all'}, figures and tables aside.",
            f"{'stage':<16}{'jobs':>8}" + (f"{'hours':>14}" if hours else ""),
            *(
                f"{rule:<16}{len(stage):>8,}" + (f"{sum(hours[job] for job in chain(*stage)):>14,.2f}" if hours else "")
                for rule, stage in [*sorted(by_rule.items()), ("total", groups)]
            ),
            *(["", *methods, ""] if methods else []),
            *_arithmetic(work),
            f"Downloads: {'; '.join(downloads) or 'none'}.",
            *Disk(jobs, study).lines(),
            *footer,
        ]
    )
