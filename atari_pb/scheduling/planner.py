"""What the Snakefile asks of a study: each job's inputs and command line."""

import json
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
from atari_pb.specs.site import Extras, Network
from atari_pb.specs.validation import narrowed
from atari_pb.study.jobs import TRAINING_RULES, Job, log_path
from atari_pb.study.sharing import (
    DATA_ROLES,
    Sharing,
    companion_role,
    delivered_path,
    error_path,
    forget_leftovers,
    waiting_path,
)
from atari_pb.study.study import BENCHMARK, STUDIES, Study, report_folder
from atari_pb.suites import suite_of

_IN_ENVIRONMENT = Path(__file__).parents[1] / "scripts" / "in_environment.py"


def refuse_dropped_flags(arguments: Sequence[str]) -> None:
    for spellings in (("--config", "-C"), ("--configfile", "--configfiles")):
        if sum(argument.partition("=")[0] in spellings for argument in arguments) > 1:
            raise UserError(
                f"{spellings[0]} is given twice, and Snakemake would drop the first. Put all its values after one flag."
            )


def _changes(spec: Header, other: Header) -> Header:
    return {key: value for key, value in other.items() if spec[key] != value}


class Planner:
    """Rules name their output `<folder>/{name}<suffix>`, and ask here for the rest.

    `forced` has the rules and files that the user forces to run, or "all", and `targets` what the user asks for.
    `remote` is set inside a cluster job, and `in_conda` where the rules' environment supplies Python.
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
        self.settings, self.remote, self.forced = settings, remote, forced
        self._redone, self._preflight = cache(self._is_redone), cache(self._make_preflight)
        self._require_engine = cache(lambda task: suite_of(task).require_engine(task, here=not cluster))
        self._folder, self.reports_of = folder, cache(self._plan)
        self.reports = self.reports_of(BENCHMARK)
        self.study = self.reports.study
        self.results, self.data = self.study.site.results, self.study.site.data
        self._start = f"cd {shlex.quote(folder)} && " if folder else ""
        for root in (self.results, self.data):
            if set(str(root)) & set("{}") or root.is_file():
                raise UserError(f"{root} cannot be a folder for results: it is a file, or has braces in its name.")
        self._in_conda, self._site = in_conda, self.study.site.model_dump(mode="json")
        self._network = narrowed(Network, settings.data)
        self.active, self.placement = (
            ActiveSettings(settings, report_folder(settings)),
            Placement(settings, cluster, self._company),
        )
        self._targets, self._room = targets, capacity(settings, cluster)
        # Only on Linux is it safe to fork after importing torch.
        self.forks = settings.jobs.fork_server and sys.platform == "linux" and not (cluster or in_conda)

    def _plan(self, study: str) -> Reports:
        with chdir(self._folder or "."):
            return Reports(STUDIES[study](self.settings))

    def _study_with(self, path: Path) -> Study:
        """The other studies are planned only for a file that the benchmark lacks."""
        if path not in self.study.jobs and path.parent.name == "probes":
            _ = self.study.probes
        for name in STUDIES:
            with suppress(UserError):  # its own targets report that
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

    def _is_forced(self, job: Job) -> bool:
        return bool(self.forced) and self._redone(job)

    def finished(self, job: Job) -> bool:
        return job.path.exists() and not self._is_forced(job)

    @cached_property
    def _sharing(self) -> Sharing:
        """A cluster's job does not know the targets, so there a run brings its whole group."""
        wanted: Collection[Job] = self.study.jobs.values()
        if self._targets and not self.placement.cluster:
            with suppress(UserError):  # a target that has no runs of its own
                wanted = wanted_by(self.study, self._targets)[0]
        groups, wanted = run_groups(self.study, self._room), set(wanted)
        return Sharing(
            groups, self.study.site, lambda job: job in wanted and not self.finished(job), self._is_forced, self.remote
        )

    def _company(self, job: Job) -> list[Job]:
        return self._sharing.company(job)

    def forget_errors(self) -> None:
        """Call as a workflow starts."""
        if not self._folder:  # it is no call's
            (self.results / CALL_FILE).unlink(missing_ok=True)
        jobs = self.study.jobs
        forget_leftovers(self.study.site, lambda run: run in jobs and self._is_forced(jobs[run]))

    def gpu_count(self, job: Job) -> int:
        return 0 if job in self._sharing.trained_by else self.placement.gpu_count(job)

    def inputs(self, job: Job, role: str) -> list[str]:
        """A finished file has none, so it stays finished when they are touched or purged."""
        if job in self._sharing.trained_by:
            return self.paths(self._sharing.trained_by[job]) if role == "trained_by" else []
        parents = [parent for each in self._company(job) for parent in each.inputs.get(role, ())]
        return self.paths(dict.fromkeys(parents)) if parents and not self.finished(job) else []

    def checks(self, job: Job) -> list[str]:
        """What must hold before the job starts: its engine is installed, its data has a source, and there is a GPU."""
        if self.finished(job) or job in self._sharing.trained_by:
            return []
        if emulator := getattr(job.trained, "emulator", None):
            self._require_engine(emulator.game)
        target = self._study_with(job.path).name
        checks = self.source_checks(target) if job.rule == "download" and not job.extras.dataset else []
        # A run that waits for its encoder is behind the checks already, and the paper has thousands of runs.
        if job.rule in TRAINING_RULES and all(
            encoder.rule != "pretrain" or self.finished(encoder) for encoder in job.inputs.get("encoder", ())
        ):
            # Another study's runs may need no data, and be of use without it.
            checks = self.source_checks(target) if target == BENCHMARK or job.rule == "pretrain" else []
            if self._lacks_a_gpu:
                checks.append(str(self._preflight(target).no_gpu_path))
            elif not self.remote and self.dataset_samples(target):
                checks.append(str(self._preflight(target).datasets_path))
        return checks

    def command(self, job: Job, threads: int = 1) -> str:
        jobs, extras, count = self.settings.jobs, job.extras, self.placement.gpu_count(job)
        if job in self._sharing.trained_by:
            paths = (path(self.study.site, job.path) for path in (waiting_path, delivered_path, error_path))
            waiting, delivered, error, output = (shlex.quote(str(path)) for path in (*paths, job.path))
            move = f"[ -e {waiting} ] || mv {delivered} {waiting}; touch -c {waiting} && mv {waiting} {output}"
            return f"{self._start}if [ -e {error} ]; then cat {error}; false; else {move}; fi"
        spec, inputs = job.spec.model_dump(mode="json"), dict(job.inputs)
        if companions := self._sharing.companions.get(job):
            changes = {each.path: _changes(spec, each.spec.model_dump(mode="json")) for each in companions}
            extras = extras.model_copy(update={"companions": changes})
            inputs |= {
                companion_role(role, each.spec): each.inputs.get(role, ()) for each in companions for role in DATA_ROLES
            }
        elif job.rule == "pretrain":
            extras = extras.model_copy(
                update={"processes": jobs.gpus_per_pretraining, "nodes": jobs.nodes_per_pretraining}
            )
        elif job.rule == "download" and not extras.dataset:
            extras = Extras(network=self._network)
        words = self._job_words(spec, extras, self._settled(job) if count else {})
        for role, parents in inputs.items():
            words += ["--input", role, *self.paths(parents)] if parents else []
        if self.placement.gpus and count:
            words += ["--gpus", json.dumps({"gpus": self.placement.gpus, "per_gpu": jobs.per_gpu, "count": count})]
        script = "play_blind" if job.is_blind else "fine_tune" if job.rule in SCENARIOS else job.rule
        return self.placement.launcher(job) + self.script(script, job.path, "--threads", threads, *words)

    def _settled(self, job: Job) -> Header:
        """What `auto` means for a job on a GPU. One that needs it is told so, and stops if it finds none."""
        settled: Header = {"device": "cuda"} if self.settings.jobs.needs_gpu else {}
        if self.settings.compute.compile == "auto":
            settled["compile"] = self.placement.repays_compiling(job)
        return settled | ({"cache_device_gb": self._room.gb} if self.placement.gpus else {})

    def _job_words(self, spec: Header, extras: Extras, compute: Header | None = None) -> list[str]:
        site = self._site | {"compute": self._site["compute"] | (compute or {})}
        return [
            "--job",
            json.dumps({"spec": spec, "extras": extras.model_dump(mode="json", exclude_defaults=True), "site": site}),
        ]

    def script(self, name: str, *arguments: object) -> str:
        """A script's command line. A conda environment runs the copy of the package that planned the job."""
        here = FORK_CLIENT if self.forks else [sys.executable, "-m"]
        python = ["python", str(_IN_ENVIRONMENT)] if self._in_conda else here
        return self._start + shlex.join(map(str, [*python, "atari_pb.scripts", name, *arguments]))

    def study_script(self, name: str, output: object, *flags: object, **extras: Any) -> str:
        """A command that carries all the settings, so that its job follows them whatever happens to the config."""
        return self.script(name, output, *self._job_words(self.active.content, Extras(**extras)), *flags)

    def rule(self, folder: Path, suffix: str) -> "Rule":
        return Rule(self, folder, suffix)

    # ---- checks that come before any costly job

    def _make_preflight(self, target: str) -> Preflight:
        return Preflight(self.reports_of(target).study, target, self.finished)

    def probe_command(self, target: str) -> str:
        return self.study_script("probe_sources", self._preflight(target).probed_path, study=target)

    def dataset_samples(self, target: str) -> list[Job]:
        return self._preflight(target).dataset_samples

    def source_checks(self, target: str) -> list[str]:
        preflight = self._preflight(target)
        return (
            []
            if self.remote
            else ([str(preflight.probed_path)] if preflight.downloads_left else []) + self.paths(preflight.trials_left)
        )

    @cached_property
    def _lacks_a_gpu(self) -> bool:
        return self.placement.lacks_a_needed_gpu()


class Rule:
    """The functions of one rule whose output is `folder/{name}suffix`."""

    def __init__(self, planner: Planner, folder: Path, suffix: str) -> None:
        self._planner, self._folder, self._suffix = planner, folder, suffix
        self._job = cache(self._find)
        self.output = str(folder / f"{{name}}{suffix}")
        self.log = str(log_path(planner.study.site, Path(self.output)))

    def _find(self, name: str) -> Job:
        return self._planner.job(self._folder / f"{name}{self._suffix}")

    def input(self, role: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: self._planner.inputs(self._job(wildcards.name), role)

    def checks(self, wildcards: Any) -> list[str]:
        return self._planner.checks(self._job(wildcards.name))

    def command(self, wildcards: Any, threads: int = 1) -> str:
        return self._planner.command(self._job(wildcards.name), threads)

    def job(self, wildcards: Any) -> Job:
        return self._job(wildcards.name)

    def gpus(self, wildcards: Any) -> int:
        return self._planner.gpu_count(self._job(wildcards.name))
