"""Everything that a config asks for: its encoders and runs, and the jobs behind them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from atari_pb.errors import UserError, unknown_name
from atari_pb.registry import Registry
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.site import Site
from atari_pb.specs.validation import leaves, overridden
from atari_pb.study.arm import Arm, Run
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.departures import Departures
from atari_pb.study.jobs import Job, JobTable
from atari_pb.study.methods import spelt_right
from atari_pb.study.settings import Settings, chosen_games
from atari_pb.suites.atari.games import GAMES

_VARIANT_MAY_SET = ("pretrain.", "method_settings.", "model.", "augmentation.", *(f"{name}." for name in SCENARIOS))

BENCHMARK = "all"
STUDIES: Registry[Callable[[Settings], "Study"]] = Registry(
    all="atari_pb.study.study:Study",
    atc="atari_pb.study.atc_study:atc_study",
    atc_control="atari_pb.study.atc_control:atc_control",
    atc_first_person="atari_pb.study.atc_first_person:atc_first_person",
)
"""By the Snakemake target that makes it. `contents.py` has each one's figures and tables."""


def jobs_of_all_studies(settings: Settings) -> Iterator[Path]:
    """A study whose settings are wrong has none: its own targets report that, and the others need not stop."""
    for plan in STUDIES.values():
        with suppress(UserError):
            yield from plan(settings).jobs


def report_folder(results: Path, study: str) -> Path:
    return results if study == BENCHMARK else results / study


def _benchmark_runs(study: "Study") -> list[Run]:
    settings = study.settings
    runs = study.main.runs(settings.scenarios, None, study.tasks)
    runs += study.main.runs(settings.scenarios, settings.mode_change.methods, study.mode_tasks)
    runs += [run for name in settings.ablations for run in _variant_runs(study, name)]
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
    listed = [spelt_right(settings, entry) for entry in variant.methods]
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
    """By default the benchmark. Another study brings its `runs`, and its `departures` from the ATC paper."""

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
            # A group means those of its games that are fine-tuned on anyway.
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
        """By variant, the labels of the methods that it leaves out because it would not change their data."""
        self.shown: dict[str, dict[tuple[str, Job], Run]] = {}
        """By figure of learning curves, each run under its label and its job."""
        self.runs = runs(self)
        self.scored_tasks = list(dict.fromkeys(run.task for run in self.runs))
        self.normalisers = {task: self.data.normaliser(task) for task in self.scored_tasks}
        self.held_actions = {task: job for task in self.scored_tasks if (job := self.data.held_actions(task))}

    def jobs_for(self, runs: list[Run]) -> list[Job]:
        """The runs' own files, and those that their normalised scores need."""
        jobs = [run.job for run in runs]
        for task in dict.fromkeys(run.task for run in runs):
            normaliser = self.normalisers[task]
            jobs += [*normaliser.references, *filter(None, [normaliser.random])]
        return list(dict.fromkeys(jobs))
