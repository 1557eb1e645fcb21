"""Everything that a config asks for: its encoders and runs, and the jobs behind them."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from atari_pb.errors import UserError, unknown_name
from atari_pb.specs.jobs import CloningSpec, EncoderSpec, PPOSpec, RainbowSpec, RunSpec, UntrainedSpec
from atari_pb.specs.protocol import Augmentation, Cloning, Contrast, Rainbow
from atari_pb.specs.site import Site
from atari_pb.specs.validation import leaves, narrowed, overridden
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.jobs import Job, JobTable, names_digest
from atari_pb.study.methods import Method, resolve_methods, spelt_right
from atari_pb.study.settings import Settings, expand_groups
from atari_pb.suites.atari.games import GAMES

_VARIANT_MAY_SET = (
    "pretrain.",
    "method_settings.",
    "model.",
    "augmentation.",
    "offline_bc.",
    "online_rl.",
    "online_ppo.",
)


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

    @property
    def cell(self) -> tuple[str, str, str, str]:
        return self.scenario, self.task.distribution, self.variant, self.method.name


class Arm:
    """The main study or one variant of it: settings, and the encoders and runs that follow from them."""

    def __init__(self, name: str, settings: Settings, study: "Study") -> None:
        self.name, self.settings, self._study = name, settings, study
        self.methods = resolve_methods(settings)
        self.pretrain_games = study.chosen(settings.games.pretrain)
        self.pretrain_slices = cache(self._pretrain_slices)
        self.demonstrations = cache(self._demonstrations)
        self._encoders: dict[tuple[str, int], Job] = {}
        self._training: dict[str, Cloning | Rainbow] = {
            "offline_bc": narrowed(Cloning, settings.offline_bc),
            "online_rl": narrowed(Rainbow, settings.online_rl),
        }
        self._augmentation = {
            name: overridden(settings.augmentation, getattr(settings, name).augmentation, f"{name}.augmentation")
            for name in self._training
        } | {"online_ppo": Augmentation(shift=0, intensity=0)}

    def _pretrain_slices(self) -> tuple[Job, ...]:
        if not self.pretrain_games:
            raise UserError("games.pretrain is empty, so nothing can be pre-trained.")
        data, settings = self._study.data, self.settings.pretrain
        checkpoints = tuple(sorted(settings.checkpoints))
        return tuple(
            job
            for game in self.pretrain_games
            for job in data.slices(Task(game), settings.runs, checkpoints, settings.rows)
        )

    def held_out_slices(self) -> tuple[Job, ...]:
        data, held_out = self._study.data, self.settings.pretrain.held_out
        if held_out is None:
            return ()
        if held_out.run in self.settings.pretrain.runs:
            raise UserError(f"pretrain.held_out.run is {held_out.run}, which is trained on. Choose another run.")
        return tuple(
            data.slice(task, held_out.run, held_out.checkpoint, held_out.rows)
            for task in map(Task, self.pretrain_games)
            if not data.has_one_recording(task) and data.runs(task, (held_out.run,))
        )

    def _demonstrations(self, task: Task) -> tuple[Job, ...]:
        settings = self.settings.offline_bc
        return self._study.data.slices(task, settings.runs, ("last",), settings.rows)

    def encoder(self, method: Method, seed: int) -> Job:
        if (method.name, seed) not in self._encoders:
            self._encoders[method.name, seed] = self._study.jobs.add(self._encoder(method, seed))
        return self._encoders[method.name, seed]

    def _encoder(self, method: Method, seed: int) -> Job:
        folder = self._study.site.results / "encoders"
        file = {"file": str(method.file)} if method.file else {}
        if method.foreign:
            path = folder / f"{method.stem}-{method.foreign.suffix('import_encoder')}.safetensors"
            return Job("import_encoder", path, method.foreign, extras=file)
        if not method.objective:
            untrained = UntrainedSpec(backbone=method.model.backbone, seed=seed)
            return Job("initialise", folder / f"random-{untrained.suffix('initialise')}.safetensors", untrained)

        def spec_of(method: Method) -> tuple[EncoderSpec, Path]:
            spec = EncoderSpec(
                objective=str(method.objective),
                code=method.code,
                options=method.options,
                model=method.model,
                augmentation=self.settings.augmentation,
                training=method.training,
                seed=seed,
                data=names_digest(self.pretrain_slices()),
            )
            return spec, folder / f"{method.stem}-{spec.suffix('pretrain', method.stem)}.safetensors"

        spec, path = spec_of(method)
        inputs = {"slices": self.pretrain_slices(), "held_out": self.held_out_slices()}
        if method.kept_from:  # the full run leaves this epoch's weights on its way
            inputs["full_run"] = (self.encoder(method.kept_from, seed),)
        kept = (spec_of(other) for other in self.methods if other.kept_from is method)
        keep = {other_path.name: other.training.stop_epoch for other, other_path in kept}
        return Job("pretrain", path, spec, inputs, {"checks": self.settings.pretrain.checks, "keep": keep, **file})

    def run(
        self, scenario: str, method: Method, task: Task, seed: int, pretrain_seed: int, contrast: Contrast | None = None
    ) -> Run:
        settings, encoder = self.settings, self.encoder(method, pretrain_seed)
        inputs: dict[str, tuple[Job, ...]] = {"encoder": (encoder,)}
        common = {
            "emulator": self._study.data.emulator(task),
            "encoder": encoder.name,
            "frozen": method.frozen,
            "model": method.model,
            "augmentation": settings.augmentation if contrast else self._augmentation[scenario],
            "play": settings.play,
            "seed": seed,
        }
        spec: RunSpec
        if scenario == "online_ppo":
            spec = PPOSpec.model_validate(common | {"training": settings.online_ppo, "contrast": contrast})
        else:
            training = self._training[scenario]
            common["training"] = training if method.frozen else training.model_copy(update={"cached_views": 0})
            if scenario == "offline_bc":
                inputs["slices"] = self.demonstrations(task)
                spec = CloningSpec.model_validate(common | {"data": names_digest(inputs["slices"])})
            else:
                spec = RainbowSpec.model_validate(common)
        name = f"{method.stem}{'' if method.frozen else '-unfrozen'}-seed{seed}-{spec.suffix(scenario)}.json"
        path = self._study.site.results / "runs" / scenario / task.name / name
        job = self._study.jobs.add(Job(scenario, path, spec, inputs, encoder.extras if method.foreign else {}))
        return Run(scenario, self.name, method, task, seed, pretrain_seed, job)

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


class Study:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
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
        self.data = DataJobs(settings, self.site, self.jobs)
        games = self.chosen(settings.games.finetune)
        if not games:
            raise UserError("games.finetune is empty, so there is nothing to score.")
        self.tasks = [Task(game) for game in games]
        self.mode_tasks = [
            Task(game, GAMES[game].changed_mode)
            for game in self.chosen(settings.mode_change.games)
            # A group means those of its games that are fine-tuned on anyway.
            if GAMES[game].changed_mode is not None and (game in games or game in settings.mode_change.games)
        ]
        if modeless := [
            game for game in settings.mode_change.games if game in GAMES and GAMES[game].changed_mode is None
        ]:
            raise UserError(
                f"mode_change.games has {modeless[0]}, for which the paper's Table 17 has no playable mode."
            )

        self.main = Arm("main", settings, self)
        self.arms = {"main": self.main}
        self.runs = self._runs()
        self.scored_tasks = list(dict.fromkeys(run.task for run in self.runs))
        self.normalisers = {task: self.data.normaliser(task) for task in self.scored_tasks}
        self.held_actions = {task: job for task in self.scored_tasks if (job := self.data.held_actions(task))}

    def chosen(self, names: tuple[str, ...]) -> tuple[str, ...]:
        excluded = expand_groups(self.settings.games.exclude)
        return tuple(game for game in expand_groups(names) if game not in excluded)

    def _runs(self) -> list[Run]:
        settings = self.settings
        runs = self.main.runs(settings.scenarios, None, self.tasks)
        runs += self.main.runs(settings.scenarios, settings.mode_change.methods, self.mode_tasks)
        return runs + [run for name in settings.ablations for run in self._variant_runs(name)]

    def _variant_runs(self, name: str) -> list[Run]:
        if name not in self.settings.variants or name == "main":
            raise unknown_name("variant", name, [other for other in self.settings.variants if other != "main"])
        variant, where = self.settings.variants[name], f"variants.{name}.overrides"
        settings = overridden(self.settings, variant.overrides, where)
        for key in leaves(variant.overrides):
            if not key.startswith((*_VARIANT_MAY_SET, "games.pretrain")):
                raise UserError(f"{where} cannot set {key}: its scores could not be compared with the main study's.")
        arm = Arm(name, settings, self)
        if runs := arm.runs(variant.scenarios, variant.methods, self.tasks):
            self.arms[name] = arm
        return runs

    def jobs_for(self, runs: list[Run]) -> list[Job]:
        """The runs' own files, and those that their normalised scores need."""
        jobs = [run.job for run in runs]
        for task in dict.fromkeys(run.task for run in runs):
            normaliser = self.normalisers[task]
            jobs += [*normaliser.references, *filter(None, [normaliser.random])]
        return list(dict.fromkeys(jobs))
