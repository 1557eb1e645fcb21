"""Form the groups of runs that share a frozen encoder and train together in one job."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from atari_pb.config.settings import Settings
from atari_pb.cost.counts import cache_of, footprint, frame_bytes, rows_of, shared_work
from atari_pb.machine import gpu_memory_gb, memory_gb, visible_gpus
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.protocol import Model
from atari_pb.specs.site import CACHE_SHARE
from atari_pb.specs.validation import narrowed
from atari_pb.study.jobs import DATA_ROLES, Job
from atari_pb.study.study import Study
from atari_pb.suites import suite_of

# Limit a group's size: larger groups are no faster per run, and lose more work when the job is killed.
_MOST_ON_A_GPU, _MOST_ON_A_CPU = 64, 6


class Capacity(NamedTuple):
    """One job's memory budget. On a cluster it depends only on the settings, so that all nodes agree."""

    on_gpu: bool
    gb: float
    workers: int
    """The number of parallel jobs to keep busy on this machine, or 0 on a cluster."""


def capacity(settings: Settings, cluster: bool) -> Capacity:
    compute, jobs = settings.compute, settings.jobs
    gpus = 0 if cluster else len(visible_gpus()) * jobs.per_gpu
    if compute.device in ("auto", "cuda") and (cluster or gpus):
        gpu_gb = (
            settings.cluster.gpu_memory_gb
            if cluster
            else (gpu_memory_gb() or settings.cluster.gpu_memory_gb) / jobs.per_gpu
        )
        return Capacity(
            True, CACHE_SHARE * gpu_gb if compute.cache_device_gb is None else compute.cache_device_gb, gpus
        )
    if cluster:
        return Capacity(False, compute.cache_memory_gb, 0)
    workers = max(1, (os.cpu_count() or 1) // jobs.threads)
    return Capacity(False, min(compute.cache_memory_gb, memory_gb() / (4 * workers)), workers)


def _held_bytes(seeds: Sequence[Job]) -> float:
    """Return the memory of one task's runs: networks, gradients, replay buffers, cached views and frames."""
    frames = rows_of(seeds[0]) * frame_bytes(seeds[0])
    return 1.5 * sum(footprint(job).state for job in seeds) + cache_of(seeds) + frames


def _unmeasured(job: Job) -> Job:
    """Drop a network's measured sizes. They appear mid-workflow, and would make cluster jobs group runs differently."""
    return replace(job, spec=job.spec.model_copy(update={"model": narrowed(Model, dict(job.spec)["model"])}))


def _packed(jobs: Sequence[Job], most: int, budget: Capacity | None) -> Iterator[list[Job]]:
    """Split jobs into groups of up to `most`. A `budget` also limits memory, and keeps view-sharing seeds together."""
    units: dict[object, list[Job]] = {}
    for job in jobs:
        units.setdefault(shared_work(job) or job, []).append(job)
    group, held = list[Job](), 0.0
    for unit in units.values():
        for part in [unit] if budget else [unit[start : start + most] for start in range(0, len(unit), most)]:
            size = _held_bytes(part if budget.workers else list(map(_unmeasured, part))) if budget else 0
            if group and (len(group) + len(part) > most or (budget and held + size > 1e9 * budget.gb)):
                yield group
                group, held = [], 0.0
            group, held = group + part, held + size
    yield group


def run_groups(study: Study, budget: Capacity) -> Iterable[list[Job]]:
    """Group the runs by method and set of games, so that a figure seldom needs only part of a group.

    Runs whose data comes from different agents are not grouped, since training an agent may take days.
    """

    @cache
    def agents(*jobs: Job) -> frozenset[Job]:
        own = (job for job in jobs if job.rule in ("train_agent", "train_player"))
        return frozenset(own).union(*(agents(*job.parents()) for job in jobs))

    kinds: dict[object, list[Job]] = {}
    for job, run in {run.job: run for run in reversed(study.runs)}.items():
        if SCENARIOS[job.rule].steps_together and run.method.frozen and not job.is_blind:
            games = run.task if run.method.control == "centred" else suite_of(run.task.game)  # centring is by game
            awaited = tuple(agents(*job.inputs.get(role, ())) for role in DATA_ROLES)
            kinds.setdefault((run.cell, run.encoder, games, awaited), []).insert(0, job)
    asked, most = study.settings.jobs.runs_per_job, _MOST_ON_A_GPU if budget.on_gpu else _MOST_ON_A_CPU
    if budget.workers:  # on a CPU, keep jobs small enough to balance the load at the end
        most = min(most, math.ceil(sum(map(len, kinds.values())) / (budget.workers * (1 if budget.on_gpu else 2))))
    return [group for jobs in kinds.values() for group in _packed(jobs, asked or most, None if asked else budget)]


def as_scheduled(jobs: Iterable[Job], study: Study, budget: Capacity) -> list[list[Job]]:
    """Split jobs as Snakemake runs them: one list for each group of runs, and one for every other job."""
    left = dict.fromkeys(jobs, True)
    groups = [[job for job in group if left.pop(job, False)] for group in run_groups(study, budget)]
    return [*filter(None, groups), *([job] for job in left)]
