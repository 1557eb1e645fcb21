"""A study: the encoders and runs that a config asks for, and the jobs that make them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from atari_pb.config.departures import Departures
from atari_pb.config.methods import Method, canonical_name
from atari_pb.config.settings import Settings, chosen_games
from atari_pb.errors import UserError, unknown_name
from atari_pb.registry import Registry
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.specs.jobs import SampleSpec
from atari_pb.specs.site import Site
from atari_pb.specs.validation import leaves, overridden
from atari_pb.study.arm import Arm, Cell, Run
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.imports import imported_as
from atari_pb.study.jobs import Job, JobTable, names_digest, side_path, unfinished
from atari_pb.study.normalisers import RAW, held_actions, normaliser
from atari_pb.suites.atari.games import GAMES

_VARIANT_MAY_SET = ("pretrain.", "method_settings.", "model.", "augmentation.", *(f"{name}." for name in SCENARIOS))

BENCHMARK = "all"
STUDIES: Registry[Callable[[Settings], "Study"]] = Registry(
    all="atari_pb.study.study:Study",
    atc="atari_pb.study.atc.atari:atc_study",
    atc_control="atari_pb.study.atc.control:atc_control",
    atc_first_person="atari_pb.study.atc.first_person:atc_first_person",
)
"""Each study, by the Snakemake target that makes it."""


def jobs_of_all_studies(settings: Settings) -> Iterator[Path]:
    """Yield every study's job paths. Skip a study with invalid settings: its own target reports the error."""
    for plan in STUDIES.values():
        with suppress(UserError):
            yield from plan(settings).jobs


def report_folder(settings: Settings, study: str = BENCHMARK) -> Path:
    results, name = settings.paths.results.expanduser(), settings.report.name
    folder = results / "reports" / name if name else results
    return folder if study == BENCHMARK else folder / study


def _benchmark_runs(study: "Study") -> list[Run]:
    settings = study.settings
    runs = study.main.runs(settings.scenarios, None, study.tasks)
    runs += study.main.runs(settings.scenarios, settings.mode_change.methods, study.mode_tasks)
    runs += [run for name in settings.ablations for run in _variant_runs(study, name)]
    if OFFLINE_BC.name not in settings.scenarios:
        for method in study.main.methods:
            if method.needs_demonstrations:
                raise UserError(f"{method.name} is made from demonstrations. Add offline_bc to `scenarios` for it.")
    if not runs:
        raise UserError("limits leave no run of these methods, games and seeds. Change them, or empty `limits`.")
    return runs


def _variant_runs(study: "Study", name: str) -> list[Run]:
    variants = study.settings.variants
    if name not in variants or name == "main":
        raise unknown_name("variant", name, [other for other in variants if other != "main"])
    variant, where = variants[name], f"variants.{name}.overrides"
    settings = overridden(study.settings, variant.overrides, where)
    for key in leaves(variant.overrides):
        if not key.startswith((*_VARIANT_MAY_SET, "games.pretrain")):
            raise UserError(f"{where} cannot set {key}: its scores could not be compared with the main study's.")
    arm = Arm(name, settings, study.data)
    listed = [canonical_name(settings, entry) for entry in variant.methods]
    ignoring = [
        each for each in arm.methods if each.entry in listed and arm.pretraining.ignores(variant.overrides, each)
    ]
    if ignoring:
        study.unvaried[name] = [method.label for method in ignoring]
        arm.methods = [method for method in arm.methods if method not in ignoring]
    if runs := arm.runs(variant.scenarios, variant.methods, study.tasks):
        study.arms[name] = arm
    return runs


class Study:
    """The benchmark, or another study that supplies its `runs` and its `departures` from the ATC paper."""

    def __init__(
        self,
        settings: Settings,
        name: str = BENCHMARK,
        runs: Callable[["Study"], list[Run]] = _benchmark_runs,
        departures: Departures | None = None,
        data: type[DataJobs] = DataJobs,
    ) -> None:
        self.settings, self.name, self.departures = settings, name, departures
        results, roms = settings.paths.results.expanduser(), settings.emulator.roms
        self.site = Site(
            results=results,
            data=(settings.paths.data or results).expanduser(),
            roms=roms and roms.expanduser(),
            compute=settings.compute,
        )
        if self.site.roms and not self.site.roms.is_dir():
            raise UserError(f"emulator.roms is {roms}, and there is no such folder.")
        self.jobs = JobTable()
        self.data = data(settings, self.site, self.jobs)
        games = chosen_games(settings, settings.games.finetune)
        if not games:
            raise UserError("games.finetune is empty, so there is nothing to score.")
        self.tasks = [Task(game) for game in games]
        self.mode_tasks = [
            Task(game, GAMES[game].changed_mode)
            for game in chosen_games(settings, settings.mode_change.games)
            # A group such as `id` stands only for its games that are also in games.finetune.
            if game in GAMES
            and GAMES[game].changed_mode is not None
            and (game in games or game in settings.mode_change.games)
        ]
        if modeless := [
            game for game in settings.mode_change.games if game in GAMES and GAMES[game].changed_mode is None
        ]:
            raise UserError(
                f"mode_change.games has {modeless[0]}, for which the paper's Table 17 has no playable mode."
            )

        self.main = Arm("main", settings, self.data)
        self.arms = {"main": self.main}
        self.unvaried: dict[str, list[str]] = {}
        """The labels of the methods that each variant leaves out because it would not change their data."""
        self.shown: dict[str, dict[tuple[str, Job], Run]] = {}
        """The runs in each figure of learning curves, under their label and their job."""
        self.runs = runs(self)
        self.scored_tasks = list(dict.fromkeys(run.task for run in self.runs))
        self.normalisers = {task: normaliser(settings, self.data, task) for task in self.scored_tasks}
        raw = {task for task, normaliser in self.normalisers.items() if normaliser.source == RAW}
        self.raw_runs: list[Run] = []
        """The runs in tasks without normalisers. They are left out of `by_cell`."""
        self.by_cell: dict[Cell, list[Run]] = {}
        for run in self.runs:
            (self.raw_runs if raw and run.task in raw else self.by_cell.setdefault(run.cell, [])).append(run)
        self.held_actions = {
            task: job
            for task in self.scored_tasks
            if task not in raw and (job := held_actions(settings, self.data, task))
        }

    def jobs_for(self, runs: list[Run]) -> list[Job]:
        """Return the runs' jobs, and the reference jobs that normalise their scores."""
        jobs = [run.job for run in runs]
        for task in dict.fromkeys(run.task for run in runs):
            normaliser = self.normalisers[task]
            jobs += [*normaliser.references, *filter(None, [normaliser.random])]
        return list(dict.fromkeys(jobs))

    @cached_property
    def everything(self) -> list[Job]:
        """The jobs of all runs, of their normalisers, and of the imports of user-supplied encoders."""
        imported = [job for *_, job in self.encoders if imported_as(job)]
        return [*self.jobs_for([run for runs in (*self.by_cell.values(), self.raw_runs) for run in runs]), *imported]

    def slices_left(self) -> list[Job]:
        """The slices that the encoders and runs still to be made will need."""
        return [job for job in unfinished(self.everything) if job.path.suffix == ".slice"]

    @cached_property
    def costs(self) -> dict[Job, Path]:
        """The file that records each job's run times, for every job that the scores depend on."""
        jobs, site = unfinished(self.everything, lambda job: False), self.site
        return {job: Path(f"{side_path(site, job.path, 'costs')}.jsonl") for job in jobs}

    @cached_property
    def encoders(self) -> list[tuple[str, Method, int, Job]]:
        """Each distinct encoder that the runs use, as (variant, first method, seed, job)."""
        found: dict[Job, tuple[str, Method, int, Job]] = {}
        for run in self.runs:
            found.setdefault(run.encoder, (run.variant, run.method, run.pretrain_seed, run.encoder))
        return list(found.values())

    def pretrained(self) -> list[Job]:
        return [job for *_, job in self.encoders if job.rule == "pretrain"]

    def frozen_encoders(self) -> list[tuple[Method, Job]]:
        main = self.main
        return [
            (method, main.encoder(method, main.settings.pretrain.seeds[0]))
            for method in main.methods
            if method.frozen and not method.control  # a control uses Random's encoder file
        ]

    @cached_property
    def samples(self) -> dict[str, Job]:
        """The job that keeps a few frames of a game's first and last slice, for each game whose data is used."""
        slices: dict[str, list[Job]] = {}
        pretraining = self.main.pretraining
        by_dataset = {pretraining.dataset(each): each for each in self.main.methods if each.objective}
        for dataset, method in by_dataset.items():
            for job in pretraining.slices(method):
                slices.setdefault(job.path.parent.name + (f" ({dataset})" if dataset else ""), []).append(job)
        if any(SCENARIOS[name].needs_demonstrations for name in self.settings.scenarios):
            for task in self.scored_tasks:
                slices.setdefault(task.name, list(self.main.demonstrations(task)))
        samples = {}
        for name, jobs in slices.items():
            shown = tuple(dict.fromkeys([jobs[0], jobs[-1]]))
            spec = SampleSpec(slices=names_digest(shown))
            path = self.site.results / "samples" / f"{jobs[0].path.parent.name}-{spec.suffix()}.png"
            samples[name] = self.jobs.add(Job("sample_frames", path, spec, {"slices": shown}))
        return samples

    @cached_property
    def probes(self) -> list[tuple[Method, Job]]:
        """One job per frozen encoder, over the demonstrations of every game to fine-tune on."""
        main = self.main
        slices = tuple(job for task in self.tasks for job in main.demonstrations(task))
        return [(method, main.probe(method, encoder, slices)) for method, encoder in self.frozen_encoders()]
