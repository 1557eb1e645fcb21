"""What the Snakefile asks of a study: each job's inputs, command line and resources."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any

from atari_pb.errors import UserError, unknown_name
from atari_pb.study.gpus import has_apple_gpu, visible_gpus
from atari_pb.study.jobs import Job, side_path, unfinished
from atari_pb.study.reports import Reports
from atari_pb.study.settings import Settings
from atari_pb.study.specs import DownloadSpec, digest
from atari_pb.study.study import Study

TRAINING_RULES = ("pretrain", "train_agent", "offline_bc", "online_rl")
_IN_ENVIRONMENT = Path(__file__).parents[1] / "scripts" / "in_environment.py"
_BY_FILE = Callable[[Any], Any]


def refuse_dropped_flags(arguments: Sequence[str]) -> None:
    for spellings in (("--config", "-C"), ("--configfile", "--configfiles")):
        if sum(argument.partition("=")[0] in spellings for argument in arguments) > 1:
            raise UserError(
                f"{spellings[0]} is given twice, and Snakemake would drop the first. Put all its values after one flag."
            )


class Workflow:
    """Rules name their output `<folder>/{name}<suffix>`, and ask here for the rest.

    `forced` has the rules and files that the user forces to run, or "all". `remote` is set inside a cluster
    job, and `in_conda` where the rules' environment supplies Python.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        cluster: bool,
        remote: bool = False,
        forced: Collection[str] = (),
        in_conda: bool = False,
    ) -> None:
        self.settings, self.cluster, self._remote, self._forced = settings, cluster, remote, forced
        self._redone = cache(self._is_redone)
        self.study = Study(settings)
        self.reports = Reports(self.study)
        self.results, self.data = self.study.site.results, self.study.site.data
        for folder in (self.results, self.data):
            if set(str(folder)) & set("{}") or folder.is_file():
                raise UserError(f"{folder} cannot be a folder for results: it is a file, or has braces in its name.")
        self._in_conda, self._site = in_conda, self.study.site.model_dump(mode="json")
        wants_gpu = settings.compute.device in ("auto", "cuda")
        self.gpus = visible_gpus() if wants_gpu and not cluster else []
        self._asks_for_gpus = wants_gpu if cluster else bool(self.gpus)
        if settings.jobs.nodes_per_pretraining > 1 and not cluster:
            raise UserError("jobs.nodes_per_pretraining is above 1, which needs the SLURM profile.")
        if self.gpus and settings.jobs.gpus_per_pretraining > len(self.gpus):
            raise UserError(f"jobs.gpus_per_pretraining is more than this machine's {len(self.gpus)} GPUs.")

    # ---- the active settings, from which reports are drawn

    @cached_property
    def active_settings(self) -> str:
        """The settings, and the files that they lead to: a user's code can change those on its own."""
        files = digest(sorted(path.name for path in self.study.jobs if path.parent.name != "probes"))
        return json.dumps({"settings": self.settings.model_dump(mode="json"), "files": files})

    @staticmethod
    def thaw(active_settings: str) -> Settings:
        return Settings.model_validate(json.loads(active_settings)["settings"])

    @property
    def active_path(self) -> Path:
        return self.results / "settings.json"

    def newer_if_settings_changed(self) -> list[str]:
        """A file newer than the stored settings if they are out of date, and otherwise none.

        Reports have fixed names. This makes them follow the config even without `.snakemake/`, and in a
        dry run, without writing among the results.
        """
        if self._remote or not self.active_path.exists() or not self._settings_changed():
            return []
        later = self.active_path.stat().st_mtime + 1
        os.utime(self._marker.name, (later, later))
        return [self._marker.name]

    @cached_property
    def _marker(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(prefix="atari-pb-settings-changed-")

    def _settings_changed(self) -> bool:
        """Where and how work is done does not count."""

        def essence(text: str) -> Any:
            content = json.loads(text)
            for key in ("compute", "jobs", "cluster"):
                content["settings"].pop(key, None)
            return content

        try:
            return essence(self.active_path.read_text()) != essence(self.active_settings)
        except (OSError, ValueError, LookupError, TypeError):
            return True

    # ---- costly jobs

    def job(self, path: Path) -> Job:
        if path not in self.study.jobs and path.parent.name == "probes":
            _ = self.reports.probes
        if path not in self.study.jobs:
            raise UserError(f"{path} does not follow from these settings.")
        return self.study.jobs[path]

    def paths(self, jobs: Iterable[Job]) -> list[str]:
        return [str(job.path) for job in jobs]

    def _is_redone(self, job: Job) -> bool:
        named = any(name in self._forced for name in ("all", job.rule, str(job.path)))
        return named or any(map(self._redone, job.parents()))

    def _finished(self, job: Job) -> bool:
        return job.path.exists() and not (self._forced and self._redone(job))

    def inputs(self, job: Job) -> list[str]:
        """A finished file has none, so it stays finished when they are touched or purged."""
        if self._finished(job):
            return []
        gates = self._source_gate if job.rule == "download" else []
        # A run that waits for its encoder is behind the gates already, and the paper has thousands of runs.
        if job.rule in TRAINING_RULES and all(
            encoder.rule != "pretrain" or self._finished(encoder) for encoder in job.inputs.get("encoder", ())
        ):
            gates = self._gates
        return self.paths(job.parents()) + gates

    def command(self, job: Job, threads: int = 1) -> str:
        jobs, extras = self.settings.jobs, dict(job.extras)
        if job.rule == "pretrain":
            extras |= {"processes": jobs.gpus_per_pretraining, "nodes": jobs.nodes_per_pretraining}
        words = self._job_words(job.spec.model_dump(mode="json"), extras)
        for role, parents in job.inputs.items():
            words += ["--input", role, *self.paths(parents)] if parents else []
        if self.gpus and (count := self.gpu_count(job)):
            words += ["--gpus", json.dumps({"gpus": self.gpus, "per_gpu": jobs.per_gpu, "count": count})]
        launcher = self._launcher if job.rule == "pretrain" else ""
        return launcher + self.script(job.rule, job.path, "--threads", threads, *words)

    def _job_words(self, spec: dict[str, Any], extras: dict[str, Any]) -> list[str]:
        return ["--job", json.dumps({"spec": spec, "extras": extras, "site": self._site})]

    def gpu_count(self, job: Job) -> int:
        uses_one = job.rule in (*TRAINING_RULES, "probe") or (job.rule == "measure" and "agent" in job.inputs)
        if not (self._asks_for_gpus and uses_one):
            return 0
        return self.settings.jobs.gpus_per_pretraining if job.rule == "pretrain" else 1

    def script(self, name: str, *arguments: object) -> str:
        """A script's command line. A conda environment runs the copy of the package that planned the job."""
        python = ["python", _IN_ENVIRONMENT] if self._in_conda else [sys.executable, "-m"]
        return shlex.join(map(str, [*python, f"atari_pb.scripts.{name}", *arguments]))

    @property
    def _launcher(self) -> str:
        """Where a pre-training job has several nodes, its command is started on each."""
        jobs = self.settings.jobs
        nodes, cpus = jobs.nodes_per_pretraining, jobs.threads * jobs.gpus_per_pretraining
        # The executor strips the allocation's size from the environment, and srun would take one node.
        return f"srun --nodes={nodes} --ntasks={nodes} --cpus-per-task={cpus} " if nodes > 1 else ""

    def finetuning_mb(self, scenario: str) -> int:
        cached = getattr(self.settings, scenario).cached_views > 0
        return 6000 + round(1000 * self.settings.compute.cache_memory_gb * cached)

    def limits(self) -> dict[str, int]:
        jobs = self.settings.jobs
        return {"downloads": jobs.downloads} | ({"gpu": len(self.gpus) * jobs.per_gpu} if self.gpus else {})

    def slices_left(self) -> list[Job]:
        return [job for job in unfinished(self.reports.everything) if job.path.suffix == ".slice"]

    def rule(self, folder: Path, suffix: str) -> "Rule":
        return Rule(self, folder, suffix)

    def resources(self, mem_mb: int, minutes: int, gpus: _BY_FILE | None = None, nodes: int = 1) -> dict[str, Any]:
        """On a cluster, each retry asks for more memory and time."""
        cluster = self.settings.cluster
        resources: dict[str, Any] = {"mem_mb": mem_mb, "runtime": minutes}
        if self.cluster:
            resources["mem_mb"] = lambda wildcards, attempt: mem_mb * (attempt + 1) // 2
            resources["runtime"] = lambda wildcards, attempt: min(minutes * attempt, cluster.longest_minutes)
        if gpus is not None and self._asks_for_gpus:
            resources["gpu"] = gpus
        if nodes > 1:
            # `mpi` has the executor leave srun to us. GPUs are then asked for by node, and tasks not by GPU.
            resources |= {"mpi": "srun", "nodes": nodes, "tasks": nodes, "tasks_per_gpu": 0}
            if resources.pop("gpu", None):
                resources["gres"] = f"gpu:{self.settings.jobs.gpus_per_pretraining}"
        if self.cluster:
            if cluster.account:
                resources["slurm_account"] = cluster.account
            if cluster.partition or (cluster.gpu_partition and gpus is not None):
                on_gpu = cluster.gpu_partition or cluster.partition
                resources["slurm_partition"] = lambda wildcards: (
                    on_gpu if gpus is not None and gpus(wildcards) else cluster.partition
                )
        return resources

    # ---- checks that come before any costly job

    @cached_property
    def _downloads_left(self) -> list[DownloadSpec]:
        left = unfinished(self.reports.everything, self._finished)
        return [job.spec for job in left if job.rule == "download" and isinstance(job.spec, DownloadSpec)]

    @cached_property
    def probed_path(self) -> Path:
        downloads = sorted(
            f"{job.path.parent.name}/{job.name}" for job in self.study.jobs.values() if job.rule == "download"
        )
        sources = [source.model_dump() for source in self.settings.data.sources]
        return self.data / "downloads" / f"sources-{digest([downloads, sources])}.json"

    def probe_command(self) -> str:
        needs: dict[str, set[tuple[int, ...]]] = {}
        for spec in self._downloads_left:
            needs.setdefault(spec.game, set()).add((spec.run, *spec.checkpoints))
        words = self._job_words({}, {"needs": {game: sorted(files) for game, files in needs.items()}})
        return self.script("probe_sources", self.probed_path, *words)

    @cached_property
    def _source_gate(self) -> list[str]:
        return [str(self.probed_path)] if not self._remote and self._downloads_left else []

    @property
    def no_gpu_path(self) -> Path:
        """Never made: its rule prints the cost of going on without a GPU, and fails."""
        return self.results / "logs" / "gpu_found"

    @cached_property
    def _gates(self) -> list[str]:
        on_cpu = self.settings.compute.device == "cpu" or not (self.gpus or has_apple_gpu())
        refused = self.settings.jobs.needs_gpu and on_cpu and not self.cluster
        return self._source_gate + [str(self.no_gpu_path)] * refused

    def source_gate(self) -> list[str]:
        return self._source_gate

    # ---- reports

    def report_inputs(self, kind: str, name: str) -> list[str]:
        known = self.reports.figures if kind == "figure" else self.reports.tables
        if kind == "table" and name == "probes":
            jobs = [job for _, job in self.reports.probes]
        elif name in known:
            jobs = known[name]
        else:
            raise UserError(
                f"These settings have no runs for it, or there is no such {kind}. {unknown_name(kind, name, known)}"
            )
        return [str(self.active_path), *self.paths(dict.fromkeys(jobs))]


class Rule:
    """The functions of one rule whose output is `folder/{name}suffix`."""

    def __init__(self, workflow: Workflow, folder: Path, suffix: str) -> None:
        self._workflow, self._folder, self._suffix = workflow, folder, suffix
        self.output = str(folder / f"{{name}}{suffix}")
        self.log = f"{side_path(workflow.study.site, Path(self.output), 'logs')}.log"

    def job(self, wildcards: Any) -> Job:
        return self._workflow.job(self._folder / f"{wildcards.name}{self._suffix}")

    def inputs(self, wildcards: Any) -> list[str]:
        return self._workflow.inputs(self.job(wildcards))

    def command(self, wildcards: Any, threads: int) -> str:
        return self._workflow.command(self.job(wildcards), threads)

    def gpus(self, wildcards: Any) -> int:
        return self._workflow.gpu_count(self.job(wildcards))
