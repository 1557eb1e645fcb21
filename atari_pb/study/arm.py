"""Planning the encoders and runs of the main study, or of one variant."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from atari_pb.catalogue import ENCODERS
from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import NEED_DISCRETE_ACTIONS
from atari_pb.config.methods import Method, canonical_name, check_methods, resolve_methods
from atari_pb.config.names import expand_groups
from atari_pb.config.settings import Settings, chosen_games
from atari_pb.errors import UserError
from atari_pb.files import read_tensor_header
from atari_pb.migrations import changed_files, corrected
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.specs.fields import Section
from atari_pb.specs.jobs import EncoderSpec, ProbeSpec, RecordSpec, RunSpec, Spec, TrialSpec, UntrainedSpec
from atari_pb.specs.protocol import OWN_BACKBONE, Play
from atari_pb.specs.site import Extras
from atari_pb.specs.task import Box, Observations
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.imports import identity
from atari_pb.study.jobs import Job, names_digest
from atari_pb.study.pretraining_data import PretrainingData
from atari_pb.suites import DEFAULT_OBSERVATIONS, TASKS, suite_of
from atari_pb.user_code.asking import ask

_BEHAVIOUR = "atari_pb.training.guards:objective_behaviour"
Inputs = dict[str, tuple[Job, ...]]
Cell = tuple[str, str, str, str]
"""(scenario, distribution, variant, method)"""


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
    """Whether the game was seen in pre-training, or None where nothing was pre-trained here."""

    @property
    def encoder(self) -> Job:
        return self.job.inputs["encoder"][0]

    @property
    def cell(self) -> Cell:
        return self.scenario, self.task.distribution, self.variant, self.method.name


def _games_in(weights: Path | None) -> set[str]:
    """Return the pre-training games that an encoder file's header lists."""
    with suppress(UserError):
        return {piece["game"] for piece in read_tensor_header(weights).get("slices", ())} if weights else set()
    return set()


class Arm:
    """The main study or one variant of it: settings, and the encoders and runs that follow from them."""

    def __init__(self, name: str, settings: Settings, data: DataJobs) -> None:
        self.name, self.settings, self._data = name, settings, data
        check_methods(settings)  # a variant's overrides may conflict with the other settings
        self.methods = resolve_methods(settings)
        self.pretraining = PretrainingData(settings, data)
        self.demonstrations, self.games_seen = cache(self._demonstrations), cache(_games_in)
        self._run_inputs = cache(self._inputs_of_runs)
        self._encoders: dict[tuple[str, int, Observations], Job] = {}
        self._untried = set[str]()
        self._own_sections = {method.name: method.sections for method in self.methods if method.sections}
        self._sections = cache(self._sections_of_runs)
        for key in SCENARIOS:  # a mistake is refused even in a scenario that does not run
            self._sections(key, True, None)

    def _section(self, scenario: str, owner: str | None) -> Any:
        """Return a scenario's settings. Throughout this class, `owner` is a method that overrides them, or None."""
        return self._own_sections.get(owner or "", {}).get(scenario) or SCENARIOS[scenario].settings_in(self.settings)

    def _sections_of_runs(self, name: str, frozen: bool, owner: str | None) -> dict[str, Section]:
        scenario, section = SCENARIOS[name], self._section(name, owner)
        augmentation = scenario.augmentation(section, self.settings.augmentation)
        return {"training": scenario.training(section, frozen), "augmentation": augmentation}

    def _demonstrations(self, task: Task, owner: str | None = None) -> tuple[Job, ...]:
        own, shared = self._section(OFFLINE_BC.name, owner), OFFLINE_BC.settings_in(self.settings)
        slices = self._data.slices(task, own.runs, ("last",), own.rows)
        # Refuse overrides that the data cannot satisfy, since the report would label the method with them.
        if (own.runs, own.rows) != (shared.runs, shared.rows) and self._data.has_one_recording(task):
            raise UserError(
                f"{task.game} has one recording, so the offline_bc.runs and rows of {owner} would change nothing. "
                "Set its offline_bc.transitions instead."
            )
        rows = sum(dict(job.spec)["rows"] for job in slices) if own.transitions != shared.transitions else None
        if rows and rows < (own.transitions or 0):
            raise UserError(
                f"{owner} would clone {own.transitions:,} transitions, and {task.game} has {rows:,}. "
                "Raise its offline_bc.rows too."
            )
        return slices

    def _inputs_of_runs(self, scenario: str, task: Task, blind: bool, owner: str | None) -> dict[str, tuple[Job, ...]]:
        """Return a run's inputs other than its encoder, by role."""
        starts, cloning = self._data.starts(task), self._section(OFFLINE_BC.name, owner)
        inputs: dict[str, tuple[Job, ...]] = {"starts": (starts,)} if starts else {}
        if not SCENARIOS[scenario].needs_demonstrations:
            return inputs
        if segments := self.settings.play.segments:
            for key in ("run", "validation_run") if blind else ("run",):
                if (run := getattr(segments, key)) in cloning.runs:
                    raise UserError(
                        f"play.segments.{key} is {run}, so that run must be held out. "
                        f"Take it out of offline_bc.runs{f' of {owner}' if owner else ''}."
                    )
        inputs["slices"] = self.demonstrations(task, owner)
        if scenario == OFFLINE_BC.name and (held_out := self._data.held_out(task, cloning)):
            inputs["held_out"] = (held_out,)
        if blind:
            inputs["choice"] = (self._data.reference(task, "blind", demonstrations=inputs["slices"]),)
        return inputs

    def encoder(self, method: Method, seed: int, observations: Observations | None = None) -> Job:
        """Return a method's encoder job. `observations` defaults to the first fine-tuning game's format."""
        observations = observations or TASKS[chosen_games(self.settings, self.settings.games.finetune)[0]].observations
        if (key := (method.name, seed, observations)) not in self._encoders:
            self._encoders[key] = self._data.table.add(self._encoder(method, seed, observations))
        return self._encoders[key]

    def start(self, method: Method, seed: int, observations: Observations) -> Job | None:
        """The job that imports the user's encoder or backbone, if the method has one."""
        imports = self._data.imports
        if method.foreign:
            return imports.job(*method.foreign, method.stem, observations, trained=not method.frozen)
        where = "model" if method.model == self.settings.model else f"method_settings.{method.entry}.model"
        return imports.backbone(method.model, seed, observations, where)

    def _encoder(self, method: Method, seed: int, observations: Observations) -> Job:
        folder, start = self._data.site.results / "encoders", self.start(method, seed, observations)
        if not method.objective:
            unusual = None if observations == DEFAULT_OBSERVATIONS else observations
            untrained = UntrainedSpec(backbone=method.model.backbone, seed=seed, observations=unusual)
            return start or Job("initialise", folder / f"random-{untrained.suffix()}.safetensors", untrained)
        games = self.pretraining.games_of(method)
        if other := next((game for game in games if TASKS[game].observations != observations), None):
            raise UserError(
                f"{method.name} would be pre-trained on {other}, whose observations are {TASKS[other].observations}, "
                f"and used on {observations}. Take games.pretrain and games.finetune from one suite."
            )
        if method.objective in NEED_DISCRETE_ACTIONS and isinstance(TASKS[games[0]].actions, Box):
            raise UserError(f"{method.name} needs discrete actions, and those of {games[0]} are continuous.")

        tag, record = self._behaviour(method, method.encoder_spec(self.settings.augmentation), min(games))

        def path_of(spec: EncoderSpec) -> Path:
            return folder / f"{method.stem}-{spec.suffix(method.stem)}.safetensors"

        def spec_of(method: Method) -> tuple[EncoderSpec, Path]:
            spec = method.encoder_spec(self.settings.augmentation, seed, names_digest(self.pretraining.slices(method)))
            if start:
                spec = spec.model_copy(
                    update={"model": self._data.imports.model(method.model, start), "start": identity(start)}
                )
            if method.file:
                first = path_of(spec)
                noted = read_tensor_header(first).get("loaded", {}) if first.exists() else {}
                spec = spec.model_copy(update={"loaded": tag or changed_files(noted)})
            return spec, path_of(spec)

        spec, path = spec_of(method)
        if method.name in self.settings.baselines and (ENCODERS / path.name).exists():
            return Job("pretrain", path, spec, {"slices": ()})  # without data, the job copies the shipped file
        inputs = {"slices": self.pretraining.slices(method), "held_out": self.pretraining.held_out(method)}
        if method.kept_from:  # the full run saves this epoch's weights as it trains
            inputs["full_run"] = (self.encoder(method.kept_from, seed, observations),)
        kept = (spec_of(other) for other in self.methods if other.kept_from is method)
        keep = {other_path.name: other.training.stop_epoch or 0.0 for other, other_path in kept}
        checks = self.settings.pretrain.checks
        extras = Extras(file=method.file, code=method.network_code, checks=checks, keep=keep, behaviour=record)
        if start:
            inputs["start"] = (start,)
            inputs["trial"] = () if method.kept_from else (self._trial(method, spec, start),)
        return Job("pretrain", path, spec, inputs, extras)

    def _behaviour(self, method: Method, spec: EncoderSpec, game: str) -> tuple[str | None, Path | None]:
        """Return the file-name tag and the behaviour record's path for a user-supplied objective or fine-tuner."""
        if not (file := method.file if spec.frozen is None else method.finetuner_file):
            return None, None
        behaviours, code = self._data.behaviours, str(spec.code)
        model = method.model.model_copy(update={"backbone": OWN_BACKBONE, "arguments": {}})
        spec = spec if method.model.backbone in BACKBONES else spec.model_copy(update={"model": model})
        group = [
            spec.model_dump(mode="json", include={"objective", "options", "model", "augmentation", "frozen"}),
            game,
        ]
        if (key := repr([group, code])) in self._untried:
            return None, None
        try:
            return behaviours.tag(group, code, lambda: ask(_BEHAVIOUR, file, spec, game), file)
        except UserError:
            # The code may need a GPU or a user-supplied backbone, which planning lacks. Leave the check to the job.
            is_excused = spec.frozen is None or method.foreign or method.model.backbone not in BACKBONES
            if is_excused and behaviours.is_new([group, code]):
                self._untried.add(key)
                return None, None
            raise

    def _trial(self, method: Method, encoder: EncoderSpec, start: Job) -> Job:
        spec = TrialSpec(encoder=encoder, games=tuple(sorted(self.pretraining.games_of(method))))
        jobs = self.settings.jobs
        path = self._data.site.results / "trials" / f"{method.stem}-{spec.suffix()}.json"
        processes = jobs.gpus_per_pretraining * jobs.nodes_per_pretraining
        extras = Extras(file=method.file, code=method.network_code, processes=processes)
        return self._data.table.add(Job("try_backbone", path, spec, {"start": (start,)}, extras))

    def _job_on_encoder(
        self, method: Method, encoder: Job, rule: str, path: Path, spec: Spec, data: Inputs, **own: Any
    ) -> Job:
        """Add a job that reads the encoder. `own` holds further fields of its `Extras`."""
        inputs = {"encoder": (encoder,)} | data
        extras = Extras(code=encoder.extras.code, scenario=rule if rule in SCENARIOS else "", **own)
        path = self._data.imports.path(path) if method.foreign else path
        path = corrected(path, spec.emulator) if isinstance(spec, RunSpec) else path
        return self._data.table.add(Job(rule, path, spec, inputs, extras))

    def probe(self, method: Method, encoder: Job, slices: tuple[Job, ...]) -> Job:
        spec = ProbeSpec(encoder=identity(encoder), data=names_digest(slices), rows=self.settings.report.probe_rows)
        path = self._data.site.results / "probes" / f"{method.stem}-{spec.suffix()}.json"
        return self._job_on_encoder(method, encoder, "probe", path, spec, {"slices": slices})

    def _run_spec(
        self, name: str, method: Method, task: Task, seed: int, encoder: Job, **own: Section | None
    ) -> tuple[RunSpec, dict[str, tuple[Job, ...]]]:
        """Return a run's spec, and its inputs other than the encoder."""
        scenario = SCENARIOS[name]
        if not isinstance(task.spec.actions, scenario.actions):
            kind = "a box" if isinstance(task.spec.actions, Box) else "discrete"
            raise UserError(f"{name} cannot learn {task.game}, whose actions are {kind}. Choose another scenario.")
        start = encoder if encoder.rule == "import_encoder" else encoder.inputs.get("start", [None])[0]
        owner = method.name if method.sections else None
        fields = {
            "emulator": self._data.emulator(task),
            "encoder": identity(encoder),
            "frozen": method.frozen,
            "model": self._data.imports.model(method.model, start),
            "play": self.settings.play,
            "seed": seed,
            "control": method.control,
            **self._sections(name, method.frozen, owner),
            **own,
        }
        inputs = self._run_inputs(name, task, method.control == "blind", owner)
        if "slices" in inputs:
            fields["data"] = names_digest(inputs["slices"])
        fields |= {role: inputs[role][0].name for role in ("starts", "choice") if role in inputs}
        return self._data.imports.run_spec(scenario.spec.model_validate(fields), start), inputs

    def recording(self, name: str, method: Method, task: Task, rows: int) -> Job:
        """Return the job that trains an agent in the scenario `name` and records a slice with it."""
        encoder = self.encoder(method, 0, task.spec.observations)
        run, _ = self._run_spec(name, method, task, 0, encoder, play=Play(episodes=1, epsilon=0))
        spec = RecordSpec(scenario=name, run=run.model_dump(mode="json", exclude_defaults=True), rows=rows)
        path = self._data.site.data / "slices" / task.name / f"recorded-{rows}-{spec.suffix()}.slice"
        return self._job_on_encoder(method, encoder, "record_agent", path, spec, {})

    def run(self, name: str, method: Method, task: Task, seed: int, pretrain_seed: int, **own: Section | None) -> Run:
        """Plan a run of the scenario `name`. `own` replaces fields of the run's spec."""
        encoder = self.encoder(method, pretrain_seed, task.spec.observations)
        spec, inputs = self._run_spec(name, method, task, seed, encoder, **own)
        stem, extras = "_".join(filter(None, (method.stem, method.control))).replace("random_blind", "blind"), {}
        if tuner := method.finetuner:  # one game represents the suite, so all runs share one behaviour record
            tried, game = tuner.as_objective(spec, spec.augmentation), min(suite_of(task.game).tasks)
            tag, record = self._behaviour(method, tried, game)
            spec = spec.model_copy(update={"finetuner": tuner.model_copy(update={"loaded": tag})})
            stem += "" if method.foreign else f"_{tuner.objective.lower()}"  # a foreign stem is already unique
            extras = {"file": method.finetuner_file, "behaviour": record}
        file = f"{stem}{'' if method.frozen else '-unfrozen'}-seed{seed}-{spec.suffix()}.json"
        path = self._data.site.results.joinpath("runs", name, task.name, file)
        job = self._job_on_encoder(method, encoder, name, path, spec, inputs, **extras)
        seen = task.game in self.pretraining.games_of(method) if method.objective else None
        if method.foreign and (games := self.games_seen(method.foreign.reference.weights)):
            seen = task.game in games
        return Run(name, self.name, method, task, seed, pretrain_seed, job, seen)

    def runs(self, scenarios: tuple[str, ...], entries: tuple[str, ...] | None, tasks: list[Task]) -> list[Run]:
        """Return the runs of the methods that `entries` names, or of all methods if it is None."""
        named = None if entries is None else {canonical_name(self.settings, entry) for entry in entries}
        seeds = self.settings.pretrain.seeds
        return [
            self.run(scenario, method, task, seed, pretrain_seed)
            for scenario, method in product(scenarios, self.methods)
            if scenario in self.settings.scenarios and (named is None or method.entry in named)
            if scenario == OFFLINE_BC.name or not method.needs_demonstrations
            for task, pretrain_seed, seed in product(
                tasks, seeds if method.follows_seed else seeds[:1], self.settings.seeds
            )
            if not self.settings.limits or self._within_limits(scenario, method, task, seed)
            if task.distribution != "other" or not self._another_scenario_fits(scenario, task)
        ]

    def _another_scenario_fits(self, scenario: str, task: Task) -> bool:
        """Whether this scenario cannot handle the task's action space, and another chosen scenario can."""
        able = [name for name in self.settings.scenarios if isinstance(task.spec.actions, SCENARIOS[name].actions)]
        return bool(able) and scenario not in able

    def _within_limits(self, scenario: str, method: Method, task: Task, seed: int) -> bool:
        limits = self.settings.limits
        return all(
            (limit.methods is None or method.entry in {canonical_name(self.settings, name) for name in limit.methods})
            and (not limit.games or task.game in expand_groups(limit.games))
            and (limit.seeds is None or seed in limit.seeds)
            for limit in (limits[name] for name in (scenario, self.name) if name in limits)
        )
