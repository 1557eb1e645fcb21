"""The disk space that jobs need, for their outputs and while they run."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.config.loading import read_yaml, workflow_here
from atari_pb.cost.counts import cache_of, footprint, slice_bytes
from atari_pb.cost.groups import as_scheduled, capacity
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.open_data import CHECKPOINTS, PlayerSpec
from atari_pb.specs.jobs import DownloadSpec, EncoderSpec, RunSpec
from atari_pb.specs.sizes import WEIGHT_BYTES, backbone_of
from atari_pb.specs.task import RAM
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study

UNPLUGGED_BYTES = 700
"""An upper bound on the bytes per transition in RL Unplugged's files."""
_SMALL_FILE_BYTES = 50_000


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def downloaded_rows(jobs: Sequence[Job]) -> int:
    """Count the transitions to download. Each file is fetched once, up to its longest request."""
    longest: dict[object, int] = defaultdict(int)
    for job in jobs:
        if job.rule == "download" and isinstance(spec := job.spec, DownloadSpec):
            file = (spec.game, spec.run, spec.checkpoints)
            longest[file] = max(longest[file], spec.rows)
    return sum(longest.values())


def _output_bytes(job: Job) -> int:
    if isinstance(run := job.spec, RunSpec):
        leaves_encoder = SCENARIOS[job.rule].leaves_encoder and run.trains_backbone
        return _SMALL_FILE_BYTES + leaves_encoder * WEIGHT_BYTES * backbone_of(run.model).parameters
    spec = job.spec.model_dump()
    if job.path.suffix == ".slice" or job.rule == "train_agent":
        return round(slice_bytes(job)) * len(spec.get("log_from", [0])) + footprint(job).policy
    if isinstance(job.spec, EncoderSpec):
        return WEIGHT_BYTES * backbone_of(job.spec.model).parameters
    if isinstance(job.spec, PlayerSpec):  # two layers, at each checkpoint
        return WEIGHT_BYTES * (CHECKPOINTS + 1) * job.spec.width * (2 * RAM.width + job.spec.width)
    if job.rule == "initialise":
        return WEIGHT_BYTES * BACKBONES[spec["backbone"]].parameters
    return _SMALL_FILE_BYTES


class Working(NamedTuple):
    """The peak temporary disk space of running jobs."""

    at_once: int
    state: float
    spilled: float

    @property
    def total(self) -> float:
        return self.state + self.spilled


class Disk:
    def __init__(self, jobs: Sequence[Job], study: Study) -> None:
        self._study, self._settings = study, (settings := study.settings)
        self._footprints = {job: footprint(job) for job in jobs}
        self.kept = downloaded_rows(jobs) * UNPLUGGED_BYTES + sum(map(_output_bytes, jobs))
        policies = (each.policy for job, each in self._footprints.items() if job.rule in SCENARIOS)
        self.policies = sum(policies) if settings.compute.keep_policies else 0

    def working(self, cluster: bool) -> Working:
        """The disk space that unfinished jobs take, under the SLURM profile, or on this machine.

        Assume that the largest jobs run together, that equally many are interrupted, and that one is saving its state.
        """
        budget, left = capacity(self._settings, cluster), self._footprints
        at_once = budget.workers
        if cluster:
            profile = workflow_here() / "profiles" / "slurm" / "config.yaml"
            most = read_yaml(profile).get("jobs") if profile.exists() else None
            at_once = most if isinstance(most, int) else len(left)
        groups = as_scheduled(left, self._study, budget)
        held = 1e9 * (self._settings.compute.cache_memory_gb + budget.on_gpu * budget.gb)
        states = heapq.nlargest(2 * at_once, (sum(left[job].state for job in group) for group in groups))
        spills = heapq.nlargest(at_once, (max(0, cache_of(group) - held) for group in groups))
        return Working(at_once, sum(states) + max((each.state for each in left.values()), default=0), sum(spills))

    def lines(self) -> list[str]:
        policies = f", and {size(self.policies)} for the kept policies" if self.policies else ""
        lines = [f"Disk: about {size(self.kept)}{policies}."]
        if any(job.rule == "import_encoder" for job in self._footprints):
            lines.append(
                "For the disk, an encoder of your own counts as the study's backbone until it is imported, and a "
                "backbone as ResNet-50. `snakemake imports` measures them."
            )
        for where, cluster in (("on this machine", False), ("under the SLURM profile", True)):
            at_once, state, spilled = self.working(cluster)
            caches = f" and {size(spilled)} of cached features" if spilled else ""
            if state:
                needed = f"{size(state)} of resume state{caches}"
                lines.append(f"While jobs run {where}, {at_once:,} at a time: up to {needed}.")
        return lines
