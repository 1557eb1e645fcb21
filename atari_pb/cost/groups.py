"""Which runs of a frozen encoder step together in one job."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from atari_pb.config.settings import Settings
from atari_pb.cost.counts import cache_of, footprint, frame_bytes, shared_work
from atari_pb.machine import gpu_memory_gb, memory_gb, visible_gpus
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.protocol import Model
from atari_pb.specs.site import CACHE_SHARE
from atari_pb.specs.validation import narrowed
from atari_pb.study.jobs import DATA_ROLES, Job
from atari_pb.study.study import Study
from atari_pb.suites import suite_of

# Beyond these, a step gets no cheaper for each run, and only more is lost to a kill.
_MOST_ON_A_GPU, _MOST_ON_A_CPU = 64, 6


class Capacity(NamedTuple):
    """What one job may hold. On a cluster it follows from the settings alone, so that every node finds the same."""

    on_gpu: bool
    gb: float
    workers: int
    """How many jobs can run at a time here, all of which should have work. It is 0 on a cluster."""


def capacity(settings: Settings, cluster: bool) -> Capacity:
    compute, jobs = settings.compute, settings.jobs
    gpus = 0 if cluster else len(visible_gpus()) * jobs.per_gpu
    if compute.device in ("auto", "cuda") and (cluster or gpus):
        card = (
            settings.cluster.gpu_memory_gb
            if cluster
            else (gpu_memory_gb() or settings.cluster.gpu_memory_gb) / jobs.per_gpu
        )
        return Capacity(True, CACHE_SHARE * card if compute.cache_device_gb is None else compute.cache_device_gb, gpus)
    if cluster:
        return Capacity(False, compute.cache_memory_gb, 0)
    workers = max(1, (os.cpu_count() or 1) // jobs.threads)
    return Capacity(False, min(compute.cache_memory_gb, memory_gb() / (4 * workers)), workers)


def _held_bytes(seeds: Sequence[Job]) -> float:
    """What runs in one task keep at hand: their networks with gradients, replays, stored views and frames."""
    return 1.5 * sum(footprint(job).state for job in seeds) + cache_of(seeds) + frame_bytes(seeds[0])


def _unmeasured(job: Job) -> Job:
    """A user's network is measured while the workflow runs, and a cluster's later jobs must find the same groups."""
    return replace(job, spec=job.spec.model_copy(update={"model": narrowed(Model, dict(job.spec)["model"])}))


def _packed(jobs: Sequence[Job], most: int, room: Capacity | None) -> Iterator[list[Job]]:
    """With `room`, the size is `auto`: it stays within that, but never parts the seeds that share their views."""
    units: dict[object, list[Job]] = {}
    for job in jobs:
        units.setdefault(shared_work(job) or job, []).append(job)
    group, held = list[Job](), 0.0
    for unit in units.values():
        for part in [unit] if room else [unit[start : start + most] for start in range(0, len(unit), most)]:
            size = _held_bytes(part if room.workers else list(map(_unmeasured, part))) if room else 0
            if group and (len(group) + len(part) > most or (room and held + size > 1e9 * room.gb)):
                yield group
                group, held = [], 0.0
            group, held = group + part, held + size
    yield group


def run_groups(study: Study, room: Capacity) -> Iterable[list[Job]]:
    """A group keeps to one method and one set of games, so that a figure seldom needs only a part of it.

    No run joins one whose data comes from another agent, since that agent's training may take days.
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
    asked, most = study.settings.jobs.runs_per_job, _MOST_ON_A_GPU if room.on_gpu else _MOST_ON_A_CPU
    if room.workers:  # a CPU's jobs are left small enough to even out at the end
        most = min(most, math.ceil(sum(map(len, kinds.values())) / (room.workers * (1 if room.on_gpu else 2))))
    return [group for jobs in kinds.values() for group in _packed(jobs, asked or most, None if asked else room)]


def as_scheduled(jobs: Iterable[Job], study: Study, room: Capacity) -> list[list[Job]]:
    """These jobs as Snakemake runs them: one list for each group of runs, and one for every other job."""
    left = dict.fromkeys(jobs, True)
    groups = [[job for job in group if left.pop(job, False)] for group in run_groups(study, room)]
    return [*filter(None, groups), *([job] for job in left)]
