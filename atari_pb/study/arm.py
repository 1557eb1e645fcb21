"""One set of settings, and the encoders and runs that follow from it."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from atari_pb.errors import UserError
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.specs.fields import Section
from atari_pb.specs.jobs import EncoderSpec, UntrainedSpec
from atari_pb.specs.site import Extras
from atari_pb.specs.task import Observations
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.encoder_names import named
from atari_pb.study.jobs import Job, names_digest
from atari_pb.study.methods import Method, resolve_methods, spelt_right
from atari_pb.study.pretraining_data import PretrainingData
from atari_pb.study.settings import Settings, chosen_games
from atari_pb.suites import DEFAULT_OBSERVATIONS, TASKS


@dataclass(frozen=True)
class Run:
    """One row of `scores.csv`."""

    scenario: str
    variant: str
    method: Method
    task: Task
    seed: int
    pretrain_seed: int
    job: Job
    seen_in_pretraining: bool | None
    """None where nothing was pre-trained here."""

    @property
    def encoder(self) -> Job:
        return self.job.inputs["encoder"][0]

    @property
    def cell(self) -> tuple[str, str, str, str]:
        return self.scenario, self.task.distribution, self.variant, self.method.name


class Arm:
    """The main study or one variant of it: settings, and the encoders and runs that follow from them."""

    def __init__(self, name: str, settings: Settings, data: DataJobs) -> None:
        self.name, self.settings, self._data = name, settings, data
        self.methods = resolve_methods(settings)
        self.pretraining = PretrainingData(settings, data)
        self.demonstrations = cache(self._demonstrations)
        self._encoders: dict[tuple[str, int, Observations], Job] = {}
        self._sections: dict[tuple[str, bool], dict[str, Section]] = {
            (key, frozen): {
                "training": scenario.training(scenario.settings_in(settings), frozen),
                "augmentation": scenario.augmentation(scenario.settings_in(settings), settings.augmentation),
            }
            for key, scenario in SCENARIOS.items()
            for frozen in (True, False)
        }

    def _demonstrations(self, task: Task) -> tuple[Job, ...]:
        settings = OFFLINE_BC.settings_in(self.settings)
        return self._data.slices(task, settings.runs, ("last",), settings.rows)

    def encoder(self, method: Method, seed: int, observations: Observations | None = None) -> Job:
        """For these observations, by default those of the first game to fine-tune on."""
        observations = observations or TASKS[chosen_games(self.settings, self.settings.games.finetune)[0]].observations
        if (key := (method.name, seed, observations)) not in self._encoders:
            self._encoders[key] = self._data.table.add(self._encoder(method, seed, observations))
        return self._encoders[key]

    def _encoder(self, method: Method, seed: int, observations: Observations) -> Job:
        folder = self._data.site.results / "encoders"
        unusual = None if observations == DEFAULT_OBSERVATIONS else observations
        if method.foreign:
            foreign = method.foreign.model_copy(update={"observations": unusual})
            foreign, path = named(foreign, method, folder)
            return Job("import_encoder", path, foreign, extras=Extras(file=method.file))
        if not method.objective:
            untrained = UntrainedSpec(backbone=method.model.backbone, seed=seed, observations=unusual)
            return Job("initialise", folder / f"random-{untrained.suffix()}.safetensors", untrained)
        games = self.pretraining.games_of(method)
        if other := next((game for game in games if TASKS[game].observations != observations), None):
            raise UserError(
                f"{method.name} would be pre-trained on {other}, whose observations are {TASKS[other].observations}, "
                f"and used on {observations}. Take games.pretrain and games.finetune from one suite."
            )

        def spec_of(method: Method) -> tuple[EncoderSpec, Path]:
            spec = method.encoder_spec(self.settings.augmentation, seed, names_digest(self.pretraining.slices(method)))
            return named(spec, method, folder)

        spec, path = spec_of(method)
        inputs = {"slices": self.pretraining.slices(method), "held_out": self.pretraining.held_out(method)}
        if method.kept_from:  # the full run leaves this epoch's weights on its way
            inputs["full_run"] = (self.encoder(method.kept_from, seed, observations),)
        kept = (spec_of(other) for other in self.methods if other.kept_from is method)
        keep = {other_path.name: other.training.stop_epoch or 0.0 for other, other_path in kept}
        return Job(
            "pretrain", path, spec, inputs, Extras(file=method.file, checks=self.settings.pretrain.checks, keep=keep)
        )

    def run(self, name: str, method: Method, task: Task, seed: int, pretrain_seed: int, **own: Section | None) -> Run:
        """Of the scenario `name`. `own` replaces fields of the run's spec."""
        scenario, encoder = SCENARIOS[name], self.encoder(method, pretrain_seed, task.spec.observations)
        if not isinstance(task.spec.actions, scenario.actions):
            kind = type(task.spec.actions).__name__.lower()
            raise UserError(f"{name} cannot learn {task.game}, whose actions are a {kind}. Choose another scenario.")
        inputs: dict[str, tuple[Job, ...]] = {"encoder": (encoder,)}
        fields = {
            "emulator": self._data.emulator(task),
            "encoder": encoder.name,
            "frozen": method.frozen,
            "model": method.model,
            "play": self.settings.play,
            "seed": seed,
            **self._sections[name, method.frozen],
            **own,
        }
        if scenario.needs_demonstrations:
            inputs["slices"] = self.demonstrations(task)
            fields["data"] = names_digest(inputs["slices"])
        spec = scenario.spec.model_validate(fields)
        file = f"{method.stem}{'' if method.frozen else '-unfrozen'}-seed{seed}-{spec.suffix()}.json"
        path = self._data.site.results.joinpath("runs", name, task.name, file)
        job = self._data.table.add(
            Job(name, path, spec, inputs, Extras(file=method.file if method.foreign else None, scenario=name))
        )
        seen = task.game in self.pretraining.games_of(method) if method.objective else None
        return Run(name, self.name, method, task, seed, pretrain_seed, job, seen)

    def runs(self, scenarios: tuple[str, ...], entries: tuple[str, ...] | None, tasks: list[Task]) -> list[Run]:
        """The runs of those of the study's methods that `entries` names, or with None of all."""
        named = None if entries is None else {spelt_right(self.settings, entry) for entry in entries}
        seeds = self.settings.pretrain.seeds
        return [
            self.run(scenario, method, task, seed, pretrain_seed)
            for scenario, method in product(scenarios, self.methods)
            if scenario in self.settings.scenarios and (named is None or method.entry in named)
            for task, pretrain_seed, seed in product(tasks, seeds[:1] if method.foreign else seeds, self.settings.seeds)
        ]
