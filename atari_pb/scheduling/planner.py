"""The Snakefile's interface to a study: each job's inputs and command line."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import chdir, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from atari_pb.config.active_settings import ActiveSettings
from atari_pb.config.settings import Settings
from atari_pb.cost.groups import capacity, run_groups
from atari_pb.cost.plan import wanted_by
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.machine import FORK_CLIENT
from atari_pb.report.reports import Reports
from atari_pb.scenarios import SCENARIOS
from atari_pb.scheduling.placement import Placement
from atari_pb.scheduling.preflight import Preflight
from atari_pb.scheduling.status import CALL_FILE
from atari_pb.specs.site import Extras, Network, Site
from atari_pb.specs.validation import narrowed
from atari_pb.study.jobs import DATA_ROLES, TRAINING_RULES, Job, log_path, role_in_group
from atari_pb.study.study import BENCHMARK, STUDIES, Study, report_folder
from atari_pb.suites import suite_of

_IN_ENVIRONMENT = Path(__file__).parents[1] / "scripts" / "in_environment.py"


def refuse_dropped_flags(arguments: Sequence[str]) -> None:
    for spellings in (("--config", "-C"), ("--configfile", "--configfiles")):
        if sum(argument.partition("=")[0] in spellings for argument in arguments) > 1:
            raise UserError(
                f"{spellings[0]} is given twice, and Snakemake would drop the first. Put all its values after one flag."
            )


def _marker(site: Site, run: Path) -> str:
    """Return the empty file that a group's job declares as output. Declared run files would be deleted on failure."""
    return str(log_path(site, run).with_suffix(".done"))


class Planner:
    """Supply inputs, commands and resources to rules, whose outputs are named `<folder>/{name}<suffix>`.

    `forced` lists the rules and files that the user forces to run, or "all". `targets` lists the requested targets.
    `remote` is true inside a cluster job. `in_conda` is true if a conda environment supplies the jobs' Python.
    Jobs run in `folder`, if one is given.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        cluster: bool,
        remote: bool = False,
        forced: Collection[str] = (),
        targets: Sequence[str] = (),
        in_conda: bool = False,
        folder: str | None = None,
    ) -> None:
        self.settings, self.remote, self.forced = settings, remote, set(map(os.path.normpath, forced))
        self._redone = cache(self._is_redone)
        self._preflight = cache(lambda target: Preflight(self.reports_of(target).study, self.finished))
        self._require_engine = cache(lambda task: suite_of(task).require_engine(task, here=not cluster))
        self._folder, self.reports_of = folder, cache(self._plan)
        self.reports = self.reports_of(BENCHMARK)
        self.study = self.reports.study
        self.results, self.data = self.study.site.results, self.study.site.data
        self._runs_folder = f"{self.results / 'runs'}{os.sep}"
        self._start = f"cd {shlex.quote(folder)} && " if folder else ""
        for root in (self.results, self.data):
            if set(str(root)) & set("{}") or root.is_file():
                raise UserError(f"{root} cannot be a folder for results: it is a file, or has braces in its name.")
        self._in_conda, self._site = in_conda, self.study.site.model_dump(mode="json")
        self._network = narrowed(Network, settings.data)
        self.active = ActiveSettings(settings, report_folder(settings))
        self.placement = Placement(settings, cluster, self.group)
        self._targets, self._budget, self._outputs = targets, capacity(settings, cluster), cache(self._output)
        # Only on Linux is it safe to fork after importing torch.
        self.forks = settings.jobs.fork_server and sys.platform == "linux" and not (cluster or in_conda)

    def _plan(self, study: str) -> Reports:
        with chdir(self._folder or "."):
            return Reports(STUDIES[study](self.settings))

    def _study_with(self, path: Path) -> Study:
        """Return the study that makes `path`. Other studies are planned only if the benchmark does not make it."""
        if path not in self.study.jobs and path.parent.name == "probes":
            _ = self.study.probes
        for name in STUDIES:
            with suppress(UserError):  # that study's own targets report the error
                if path in (study := self.reports_of(name).study).jobs:
                    return study
        raise UserError(f"{path} does not follow from these settings.")

    def job(self, path: Path) -> Job:
        return self._study_with(path).jobs[path]

    def paths(self, jobs: Iterable[Job]) -> list[str]:
        return [str(job.path) for job in jobs]

    def _is_redone(self, job: Job) -> bool:
        named = any(name in self.forced for name in ("all", job.rule, str(job.path)))
        return named or any(map(self._redone, job.parents()))

    def finished(self, job: Job) -> bool:
        return job.path.exists() and not (self.forced and self._redone(job))

    def start_workflow(self) -> None:
        if not self._folder:  # not started by `evaluate` or `pretrain`
            (self.results / CALL_FILE).unlink(missing_ok=True)

    # ---- groups of runs

    @cached_property
    def _groups(self) -> dict[Job, list[Job]]:
        """For each run that the targets need, the unfinished runs of its group."""
        wanted = set(self.study.jobs.values())
        with suppress(UserError):  # a target that has no runs of its own
            wanted = set(wanted_by(self.study, self._targets)[0]) if self._targets else wanted
        groups: dict[Job, list[Job]] = {}
        for group in run_groups(self.study, self._budget):
            asked = [job for job in group if job in wanted]
            left = [job for job in asked if not self.finished(job)]
            groups |= dict.fromkeys(asked, left)
        return groups

    def group(self, job: Job) -> list[Job]:
        """Return the runs that share this run's job. A retried cluster job may be named after a finished run."""
        left = self._groups.get(job) if job.rule in SCENARIOS else None
        return left if left and (self.remote or job in left) else [job]

    def _output(self, job: Job) -> str:
        return _marker(self.study.site, self.group(job)[0].path) if job.rule in SCENARIOS else str(job.path)

    def outputs(self, jobs: Iterable[Job]) -> list[str]:
        """Return the files to request from Snakemake so that it runs these unfinished jobs."""
        return list(dict.fromkeys(map(self._outputs, jobs)))

    def output_for(self, file: str) -> str | None:
        """Return the declared output for a file: the group's marker for a run, or None for a finished run."""
        if not (file.startswith(self._runs_folder) and file.endswith(".json")):
            return file
        job = self.job(Path(file))
        return None if self.finished(job) else self._outputs(job)

    # ---- inputs and commands

    def inputs(self, job: Job, role: str) -> list[str]:
        """Return a job's input files. A finished job has none, so touching or deleting them does not rerun it.

        A run inside a cluster job has none either, because the main process has already waited for them.
        """
        parents = dict.fromkeys(parent for each in self.group(job) for parent in each.inputs.get(role, ()))
        skipped = not parents or self.finished(job) or (self.remote and job.rule in SCENARIOS)
        return [] if skipped else self.paths(parents)

    def checks(self, job: Job) -> list[str]:
        """Check that the job's simulator is installed, and return the outputs of the checks that it waits for."""
        if self.finished(job):
            return []
        for each in self.group(job):
            if emulator := getattr(each.trained, "emulator", None):
                self._require_engine(emulator.game)
        target = self._study_with(job.path).name
        checks = self.source_checks(target) if job.rule == "download" and not job.extras.dataset else []
        # Skip runs that wait for pre-training, which waits for the checks itself. This keeps the DAG small.
        if job.rule in TRAINING_RULES and all(
            encoder.rule != "pretrain" or self.finished(encoder) for encoder in job.inputs.get("encoder", ())
        ):
            # In other studies, only pre-training waits for data sources, since their runs may need no data.
            checks = self.source_checks(target) if target == BENCHMARK or job.rule == "pretrain" else []
            if self.placement.lacks_a_needed_gpu:
                checks.append(str(self._preflight(target).no_gpu_path))
            elif not self.remote and self.dataset_samples(target):
                checks.append(str(self._preflight(target).datasets_path))
        return checks

    def command(self, job: Job, threads: int = 1) -> str:
        return self.placement.launcher(job) + self.script(*self.arguments(job, threads))

    def arguments(self, job: Job, threads: int) -> list[str]:
        """Return the name of the job's script, followed by its arguments."""
        jobs, extras, count = self.settings.jobs, job.extras, self.placement.gpu_count(job)
        spec, inputs = job.spec.model_dump(mode="json"), dict(job.inputs)
        if others := [each for each in self.group(job) if each is not job]:
            specs = {each.path: each.spec.model_dump(mode="json") for each in others}
            changes = {path: {key: own[key] for key in own if spec[key] != own[key]} for path, own in specs.items()}
            extras = extras.model_copy(update={"group": changes})
            inputs |= {
                role_in_group(role, each.spec): each.inputs.get(role, ()) for each in others for role in DATA_ROLES
            }
        elif job.rule == "pretrain":
            extras = extras.model_copy(
                update={"processes": jobs.gpus_per_pretraining, "nodes": jobs.nodes_per_pretraining}
            )
        elif job.rule == "download" and not extras.dataset:
            extras = Extras(network=self._network)
        words = self._job_words(spec, extras, self._resolved_compute(job) if count else {})
        for role, parents in inputs.items():
            words += ["--input", role, *self.paths(parents)] if parents else []
        if self.placement.gpus and count:
            words += ["--gpus", json.dumps({"gpus": self.placement.gpus, "per_gpu": jobs.per_gpu, "count": count})]
        script = "play_blind" if job.is_blind else "fine_tune" if job.rule in SCENARIOS else job.rule
        return [script, str(job.path), "--threads", str(threads), *words]

    def _resolved_compute(self, job: Job) -> Header:
        """Resolve the `auto` compute settings for a GPU job. A job that needs a GPU then fails without one."""
        resolved: Header = {"device": "cuda"} if self.settings.jobs.needs_gpu else {}
        if self.settings.compute.compile == "auto":
            resolved["compile"] = self.placement.repays_compiling(job)
        return resolved | ({"cache_device_gb": self._budget.gb} if self.placement.gpus else {})

    def _job_words(self, spec: Header, extras: Extras, compute: Header | None = None) -> list[str]:
        site = self._site | {"compute": self._site["compute"] | (compute or {})}
        return [
            "--job",
            json.dumps({"spec": spec, "extras": extras.model_dump(mode="json", exclude_defaults=True), "site": site}),
        ]

    def script(self, name: str, *arguments: object) -> str:
        """Return a script's command line. In a conda environment, it still runs this copy of the package."""
        here = FORK_CLIENT if self.forks else [sys.executable, "-m"]
        python = ["python", str(_IN_ENVIRONMENT)] if self._in_conda else here
        return self._start + shlex.join(map(str, [*python, "atari_pb.scripts", name, *arguments]))

    def study_script(self, name: str, output: object, *flags: object, **extras: Any) -> str:
        """Return a command that includes all the settings, so that later config edits do not affect its job."""
        return self.script(name, output, *self._job_words(self.active.content, Extras(**extras)), *flags)

    def rule(self, folder: Path, suffix: str) -> "Rule":
        return Rule(self, folder, suffix)

    def run_rule(self, scenario: str) -> "RunRule":
        return RunRule(self, self.results / "runs" / scenario, ".json")

    # ---- checks that come before any costly job

    def probe_command(self, target: str) -> str:
        return self.study_script("probe_sources", self._preflight(target).probed_path, study=target)

    def dataset_samples(self, target: str) -> list[Job]:
        return self._preflight(target).dataset_samples

    def source_checks(self, target: str) -> list[str]:
        preflight = self._preflight(target)
        if self.remote:
            return []
        return ([str(preflight.probed_path)] if preflight.downloads_left else []) + self.paths(preflight.trials_left)


class Rule:
    """The functions of one rule whose output is `folder/{name}suffix`."""

    def __init__(self, planner: Planner, folder: Path, suffix: str) -> None:
        self._planner = planner
        self._job = cache(lambda name: planner.job(folder / f"{name}{suffix}"))
        self.output = str(folder / f"{{name}}{suffix}")
        self.log = str(log_path(planner.study.site, Path(self.output)))

    def input(self, role: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self._planner.inputs(self._job(wildcards.name), role)

    def checks(self, wildcards: Any) -> list[str]:
        return self._planner.checks(self._job(wildcards.name))

    def command(self, wildcards: Any, threads: int = 1) -> str:
        return self._planner.command(self._job(wildcards.name), threads)

    def job(self, wildcards: Any) -> Job:
        return self._job(wildcards.name)

    def gpus(self, wildcards: Any) -> int:
        return self._planner.placement.gpu_count(self._job(wildcards.name))


class RunRule(Rule):
    """A scenario's rule. Its job trains a group of runs, and is named after the group's first run."""

    @property
    def marker(self) -> str:
        return _marker(self._planner.study.site, Path(self.output))

    def runs(self, wildcards: Any) -> list[Job]:
        return self._planner.group(self.job(wildcards))

    def unfinished_files(self, wildcards: Any) -> list[Path]:
        return [run.path for run in self.runs(wildcards) if not self._planner.finished(run)]

    def can_start_without(self, wildcards: Any, lost: set[str]) -> bool:
        """Whether any run of the group can start without the `lost` files."""
        needs = (self._planner.paths(run.parents()) + self._planner.checks(run) for run in self.runs(wildcards))
        return any(map(lost.isdisjoint, needs))
