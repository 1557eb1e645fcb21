"""The GPUs, memory, time and partition that jobs ask for, on one machine or on a cluster."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from atari_pb.config.settings import Settings
from atari_pb.cost.counts import memory_bytes
from atari_pb.cost.pace import assumed_pace
from atari_pb.cost.work import work_in_group
from atari_pb.errors import UserError
from atari_pb.machine import has_apple_gpu, visible_gpus
from atari_pb.scheduling.partitions import Limits, Partitions
from atari_pb.study.jobs import TRAINING_RULES, Job

_MOST_MEMORY_GROWTH = 3.5
_FLOP_TO_COMPILE = 3e16  # compile above this: minutes of work on an H100, while compiling is assumed to take one


class Placement:
    """Compute jobs' resource requests. `group` maps a run to its group, and any other job to itself alone."""

    def __init__(
        self, settings: Settings, cluster: bool, group: Callable[[Job], Sequence[Job]] = lambda job: [job]
    ) -> None:
        self._group = group
        self._settings, self._jobs, self.cluster = settings, settings.jobs, cluster
        wants_gpu = settings.compute.device in ("auto", "cuda")
        self.gpus = visible_gpus() if wants_gpu and not cluster else []
        """This machine's GPUs, which the workflow assigns to jobs itself."""
        self._asks_for_gpus = wants_gpu if cluster else bool(self.gpus)
        most = Limits(settings.cluster.most_memory_mb or math.inf, settings.cluster.longest_minutes)
        self._most = {False: most, True: most}
        """The limits for a job without a GPU, and with one."""
        self._retries, self._allocations = 0, dict[str, int]()
        self._together: Mapping[str, int] = {}
        if self._jobs.nodes_per_pretraining > 1 and not cluster:
            raise UserError("jobs.nodes_per_pretraining is above 1, which needs the SLURM profile.")
        if self.gpus and self._jobs.gpus_per_pretraining > len(self.gpus):
            raise UserError(f"jobs.gpus_per_pretraining is more than this machine's {len(self.gpus)} GPUs.")

    @cached_property
    def lacks_a_needed_gpu(self) -> bool:
        on_cpu = self._settings.compute.device == "cpu" or not (self.gpus or has_apple_gpu())
        return self._jobs.needs_gpu and on_cpu and not self.cluster

    def limits(self) -> dict[str, int]:
        """Return the total of each resource that the running jobs may hold."""
        return {"downloads": self._jobs.downloads} | ({"gpu": len(self.gpus) * self._jobs.per_gpu} if self.gpus else {})

    def gpu_count(self, job: Job) -> int:
        uses_one = job.rule in (*TRAINING_RULES, "probe") or (job.rule == "measure" and "agent" in job.inputs)
        if job.is_blind or not (self._asks_for_gpus and uses_one):
            return 0
        return self._jobs.gpus_per_pretraining if job.rule == "pretrain" else 1

    def launcher(self, job: Job) -> str:
        """Return the command prefix that starts a multi-node pre-training job on each node."""
        nodes, cpus = self._jobs.nodes_per_pretraining, self._jobs.threads * self._jobs.gpus_per_pretraining
        if job.rule != "pretrain" or nodes == 1:
            return ""
        # Pass the size explicitly: the executor removes it from the environment, so srun would use one node.
        return f"srun --nodes={nodes} --ntasks={nodes} --cpus-per-task={cpus} "

    def fit_to(self, jobs: Iterable[Job], retries: int, submitted_together: Mapping[str, int]) -> None:
        """Fit requests to the cluster's limits. `submitted_together` maps rules to their jobs per submission."""
        cluster, self._retries, self._together = self._settings.cluster, retries, submitted_together
        if cluster.ask_for_limits:
            partitions = Partitions()
            self._most = {gpu: most & partitions.limits(self._partition(gpu), gpu) for gpu, most in self._most.items()}
        for job in dict.fromkeys(self._group(job)[0] for job in jobs):
            allocations = math.ceil(self._minutes(job) / self._most[bool(self.gpu_count(job))].minutes)
            self._allocations[job.rule] = max(self._allocations.get(job.rule, 1), allocations)

    def retries(self, rule: str) -> int | None:
        """Return a rule's retries, adding one for each further allocation that its longest job needs."""
        return self._retries + self._allocations.get(rule, 1) - 1 if self._retries else None

    def _partition(self, gpu: bool) -> str | None:
        cluster = self._settings.cluster
        return cluster.gpu_partition if gpu and cluster.gpu_partition else cluster.partition

    def _processes(self, job: Job) -> tuple[int, int]:
        """Return a job's number of processes per node, and its total number of processes."""
        each, nodes = self._jobs.gpus_per_pretraining, self._jobs.nodes_per_pretraining
        return (each, each * nodes) if job.rule == "pretrain" else (1, 1)

    def memory_bytes(self, job: Job) -> float:
        return memory_bytes(self._group(job), self._settings.compute, self._processes(job)[0])

    def _minutes(self, job: Job) -> float:
        pace = assumed_pace(self._settings.cluster.tflops * self._processes(job)[1], self._jobs.threads)
        return sum(map(pace.seconds, work_in_group(self._group(job)).values())) / 60

    def repays_compiling(self, job: Job) -> bool:
        work = work_in_group(self._group(job)).values()
        return bool(self.gpu_count(job)) and sum(part.flop for parts in work for part in parts) >= _FLOP_TO_COMPILE

    def resources(
        self,
        mem_mb: int,
        minutes: int,
        gpus: Callable[[Any], int] | None = None,
        nodes: int | None = None,
        job: Callable[[Any], Job] | None = None,
    ) -> dict[str, Any]:
        """Return a rule's resources. On a cluster the arguments are minimums: the `job` may need more, and each
        retry asks for more, as far as the partition allows."""
        resources: dict[str, Any] = {"mem_mb": mem_mb, "runtime": minutes}
        if gpus is not None and self._asks_for_gpus:
            resources["gpu"] = gpus
        if not self.cluster:
            return resources

        def on_gpu(wildcards: Any) -> bool:
            return bool(gpus and gpus(wildcards))

        def memory(wildcards: Any, attempt: int, rulename: str) -> int:
            needed = self.memory_bytes(job(wildcards)) / 1e6 if job else 0
            asked = max(mem_mb, 1000 * math.ceil(needed / 1000)) * min((attempt + 1) / 2, _MOST_MEMORY_GROWTH)
            return int(min(asked, self._most[on_gpu(wildcards)].mem_mb / self._together.get(rulename, 1)))

        def runtime(wildcards: Any, attempt: int) -> int:
            needed = math.ceil(self._minutes(job(wildcards))) if job else 0
            return int(min(max(minutes, needed) * attempt, self._most[on_gpu(wildcards)].minutes))

        resources |= {"mem_mb": memory, "runtime": runtime}
        if nodes:  # without it, SLURM may spread the GPUs of one torchrun over several nodes
            resources["nodes"] = nodes
        # Some clusters require a task count. For a GPU job, the executor sets one only per GPU or under `mpi`.
        # So ask for one task per GPU, except in a multi-GPU job, which must stay a single task.
        resources["tasks_per_gpu"] = int(not nodes or self._jobs.gpus_per_pretraining == 1)
        if nodes and nodes > 1:
            # With `mpi`, the executor lets us call srun. Request GPUs per node, and turn off tasks per GPU.
            resources |= {"mpi": "srun", "tasks": nodes, "tasks_per_gpu": 0}
            if resources.pop("gpu", None):
                resources["gres"] = f"gpu:{self._jobs.gpus_per_pretraining}"
        if account := self._settings.cluster.account:
            resources["slurm_account"] = account
        if self._partition(gpus is not None):
            resources["slurm_partition"] = lambda wildcards: self._partition(on_gpu(wildcards))
        return resources
