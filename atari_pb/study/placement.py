"""The GPUs, memory, time and partition that jobs ask for, on one machine or on a cluster."""

from collections.abc import Callable
from typing import Any

from atari_pb.errors import UserError
from atari_pb.study.gpus import has_apple_gpu, visible_gpus
from atari_pb.study.jobs import TRAINING_RULES, Job
from atari_pb.study.settings import Settings


class Placement:
    def __init__(self, settings: Settings, cluster: bool) -> None:
        self._settings, self._jobs, self.cluster = settings, settings.jobs, cluster
        wants_gpu = settings.compute.device in ("auto", "cuda")
        self.gpus = visible_gpus() if wants_gpu and not cluster else []
        """This machine's, which the workflow shares out itself."""
        self._asks_for_gpus = wants_gpu if cluster else bool(self.gpus)
        if self._jobs.nodes_per_pretraining > 1 and not cluster:
            raise UserError("jobs.nodes_per_pretraining is above 1, which needs the SLURM profile.")
        if self.gpus and self._jobs.gpus_per_pretraining > len(self.gpus):
            raise UserError(f"jobs.gpus_per_pretraining is more than this machine's {len(self.gpus)} GPUs.")

    def lacks_a_needed_gpu(self) -> bool:
        on_cpu = self._settings.compute.device == "cpu" or not (self.gpus or has_apple_gpu())
        return self._jobs.needs_gpu and on_cpu and not self.cluster

    def limits(self) -> dict[str, int]:
        """How much of each resource all running jobs may hold together."""
        return {"downloads": self._jobs.downloads} | ({"gpu": len(self.gpus) * self._jobs.per_gpu} if self.gpus else {})

    def gpu_count(self, job: Job) -> int:
        uses_one = job.rule in (*TRAINING_RULES, "probe") or (job.rule == "measure" and "agent" in job.inputs)
        if not (self._asks_for_gpus and uses_one):
            return 0
        return self._jobs.gpus_per_pretraining if job.rule == "pretrain" else 1

    def launcher(self, job: Job) -> str:
        """Where a pre-training job has several nodes, its command is started on each."""
        nodes, cpus = self._jobs.nodes_per_pretraining, self._jobs.threads * self._jobs.gpus_per_pretraining
        if job.rule != "pretrain" or nodes == 1:
            return ""
        # The executor strips the allocation's size from the environment, and srun would take one node.
        return f"srun --nodes={nodes} --ntasks={nodes} --cpus-per-task={cpus} "

    def resources(
        self, mem_mb: int, minutes: int, gpus: Callable[[Any], int] | None = None, nodes: int = 1
    ) -> dict[str, Any]:
        """A rule's resources. On a cluster, each retry asks for more memory and time."""
        resources: dict[str, Any] = {"mem_mb": mem_mb, "runtime": minutes}
        if gpus is not None and self._asks_for_gpus:
            resources["gpu"] = gpus
        if not self.cluster:
            return resources
        cluster = self._settings.cluster
        resources["mem_mb"] = lambda wildcards, attempt: mem_mb * (attempt + 1) // 2
        resources["runtime"] = lambda wildcards, attempt: min(minutes * attempt, cluster.longest_minutes)
        if nodes > 1:
            # `mpi` has the executor leave srun to us. GPUs are then asked for by node, and tasks not by GPU.
            resources |= {"mpi": "srun", "nodes": nodes, "tasks": nodes, "tasks_per_gpu": 0}
            if resources.pop("gpu", None):
                resources["gres"] = f"gpu:{self._jobs.gpus_per_pretraining}"
        if cluster.account:
            resources["slurm_account"] = cluster.account
        if cluster.gpu_partition and gpus is not None:
            resources["slurm_partition"] = lambda wildcards: (
                cluster.gpu_partition if gpus(wildcards) else cluster.partition
            )
        elif cluster.partition:
            resources["slurm_partition"] = cluster.partition
        return resources
