"""What is left to do for some targets: jobs, downloads, disk and hours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from atari_pb.analysis.cards import Card
from atari_pb.analysis.cost_table import by_method, flop_by_stage
from atari_pb.analysis.disk import UNPLUGGED_BYTES, Disk, downloaded_rows, size
from atari_pb.analysis.speeds import Measured, speeds_path
from atari_pb.analysis.work import Seconds, Work, counted_work
from atari_pb.errors import UserError, unknown_name
from atari_pb.study.arm import Run
from atari_pb.study.jobs import Job, unfinished
from atari_pb.study.reports import Reports
from atari_pb.study.settings import Settings
from atari_pb.study.study import BENCHMARK, STUDIES

_ORIGINAL_BYTES = 300
"""Of a row in the original files, at most."""
_AGENT_BYTES = 7_000_000


def _wanted(reports: Reports, targets: Sequence[str]) -> tuple[list[Job], list[Run]]:
    """The targets' own jobs, and the runs of the studies that they belong to."""
    known = {
        name: reports.figures.get(name, []) + reports.tables.get(name, []) for name in reports.figures | reports.tables
    }
    everything = reports.everything + [job for jobs in known.values() for job in jobs]
    known |= dict.fromkeys(("scores", "summary"), reports.everything) | dict.fromkeys(("all", "report"), everything)
    known |= {"published": [], "encoders": [job for *_, job in reports.encoders]}
    known["slices"] = reports.slices_left()
    if any(Path(target).stem == "probes" for target in targets):
        known["probes"] = [job for _, job in reports.probes]
    wanted: list[Job] = []
    runs, others = list(reports.study.runs), [name for name in STUDIES if name != BENCHMARK]
    for path in map(Path, targets or ["all"]):
        if named := [name for name in others if path == Path(name) or path.is_relative_to(reports.path(name))]:
            other = Reports(STUDIES[named[0]](reports.study.settings))
            wanted += other.figures.get(path.stem) or other.everything
            runs += other.study.runs
        elif path in reports.study.jobs:
            wanted.append(reports.study.jobs[path])
        elif path.stem in known:
            wanted += known[path.stem]
        else:
            raise unknown_name("target", path.stem, [*known, *others])
    return wanted, runs


def jobs_left(reports: Reports, targets: Sequence[str]) -> list[Job]:
    """Targets are Snakemake's, or the bare names of figures and tables."""
    return unfinished(_wanted(reports, targets)[0])


class Timer(Protocol):
    start_seconds: float
    """Of a job that runs a network."""

    def seconds(self, job: Job, work: Work) -> Seconds: ...

    def basis(self) -> list[str]:
        """Where its figures come from."""


def _timer_here(settings: Settings) -> tuple[Timer, list[str]]:
    """What `doctor --gpu` measured, or else a short measurement and why."""
    path, ignored = speeds_path(settings), []
    if path.exists():
        try:
            return Measured(path, settings), []
        except UserError as error:
            ignored = [f"{error} It is ignored; `atari-pb doctor --gpu` writes it afresh."]
    import torch

    from atari_pb.analysis.estimate import Estimator

    torch.set_num_threads(min(settings.jobs.threads, torch.get_num_threads()))
    return Estimator(settings.compute, settings.jobs.threads), ignored


def _hours(work: Mapping[Job, Sequence[Work]], timer: Timer) -> tuple[dict[Job, float], str]:
    """Of each job, and a line on where they go."""
    hours, networks, emulator = {}, 0.0, 0.0
    for job, parts in work.items():
        times = [timer.seconds(job, part) for part in parts]
        start = timer.start_seconds if any(part.kind for part in parts) else 1.0
        hours[job] = (start + sum(map(sum, times))) / 3600
        networks += sum(each.networks for each in times) / 3600
        emulator += sum(each.emulator for each in times) / 3600
    line = (
        f"Of the hours, {networks:,.2f} go to the networks, {emulator:,.2f} to the emulator on the CPU, and "
        f"{sum(hours.values()) - networks - emulator:,.2f} to starting jobs."
    )
    return hours, line + " The emulator is the larger part, and no GPU speeds it up." * (emulator > networks)


def _arithmetic(work: Mapping[Job, Sequence[Work]]) -> list[str]:
    flop = flop_by_stage(work)
    total = sum(flop.values())
    shares = ", ".join(f"{stage} {each / total:.1%}" for stage, each in flop.items())
    return [f"Arithmetic: {total / 1e15:,.2f} PFLOP, counted ({shares})."] if flop else []


def describe(reports: Reports, targets: Sequence[str] = (), timing: bool = True, card: Card | None = None) -> str:
    """The hours are those on `card`, or else those here."""
    study, settings = reports.study, reports.study.settings
    wanted, runs = _wanted(reports, targets)
    jobs = unfinished(wanted)
    by_rule: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_rule[job.rule].append(job)
    work, hours, footer = counted_work(jobs, study.site), dict[Job, float](), []
    if timing and jobs:
        timer, ignored = (card, []) if card else _timer_here(settings)
        hours, split = _hours(work, timer)
        footer = [split, *ignored, *timer.basis()]
        methods = by_method(hours, runs, "estimated hours" if card else "hours")
    else:
        methods = by_method({job: sum(part.flop for part in work[job]) / 1e15 for job in jobs}, runs, "PFLOP")
    rows, agents = downloaded_rows(jobs), len(by_rule.get("download_agent", ()))
    fetched = f"at most {size(rows * _ORIGINAL_BYTES)}, or {size(rows * UNPLUGGED_BYTES)} from RL Unplugged"
    downloads = [f"{rows:,} rows, {fetched}"] * bool(rows)
    downloads += [f"DQN checkpoints, at most {size(agents * _AGENT_BYTES)}"] * bool(agents)
    return "\n".join(
        [
            f"Scale {settings.scale}: what is left to do for {', '.join(targets) or 'all'}, figures and tables aside.",
            f"{'stage':<16}{'jobs':>8}" + f"{'hours':>14}" * bool(hours),
            *(
                f"{rule:<16}{len(group):>8,}" + (f"{sum(hours[job] for job in group):>14,.2f}" if hours else "")
                for rule, group in [*sorted(by_rule.items()), ("total", jobs)]
            ),
            *(["", *methods, ""] if methods else []),
            *_arithmetic(work),
            f"Downloads: {'; '.join(downloads) or 'none'}.",
            *Disk(jobs, settings).lines(),
            *footer,
        ]
    )
