"""The jobs that make slices (files of transitions), train the agents that record data, and score fixed policies."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, cast

from atari_pb.catalogue.layouts import EPISODE_LAYOUTS
from atari_pb.config.names import ORIGINS, expand_groups
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.files import sha256_of
from atari_pb.migrations import corrected
from atari_pb.progress import Progress
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.offline_bc import HELD_OUT_ROWS, OFFLINE_BC
from atari_pb.scenarios.rainbow import RAINBOW, AgentSpec, Rainbow
from atari_pb.specs.jobs import (
    Checkpoint,
    CutSpec,
    DownloadSpec,
    EmulatorSpec,
    ReferenceSpec,
    TeacherSpec,
)
from atari_pb.specs.protocol import Play
from atari_pb.specs.site import Extras, Network, Site
from atari_pb.specs.task import TaskSpec
from atari_pb.specs.validation import narrowed, overridden
from atari_pb.study.environments import plan_environments
from atari_pb.study.imports import Imports, identity
from atari_pb.study.jobs import Job, JobTable, names_digest, slice_stem
from atari_pb.study.open_jobs import OpenJobs
from atari_pb.suites import DEFAULT_SUITE, TASKS, suite_of
from atari_pb.suites.atari.games import REDRAWN_GAMES
from atari_pb.user_code.behaviour import Behaviours

if TYPE_CHECKING:
    from atari_pb.scenarios.offline_bc import CloningSection
    from atari_pb.study.dataset_jobs import DatasetJobs, EpisodeJobs

# Imported lazily, because they load NumPy, which planning does not otherwise need.
_DATASET_JOBS = {
    "replay": "atari_pb.study.dataset_jobs:ReplayJobs",
    "episodes": "atari_pb.study.dataset_jobs:EpisodeJobs",
    "agents": "atari_pb.study.player_jobs:AgentJobs",
    "policy": "atari_pb.study.player_jobs:PolicyJobs",
}
# The run and checkpoint under which the authors store their Far-OOD demonstrations.
_FAR_OOD_RUN, _FAR_OOD_CHECKPOINT = 1, 2
_SLICE_KINDS = {"record_teacher": "teacher", "slice": "replay", "cut": "agent"}


@dataclass(frozen=True)
class Task:
    """A game, in its default mode or in another game mode."""

    game: str
    mode: int | None = None

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.game]

    @property
    def distribution(self) -> str:
        return self.spec.distribution if self.mode is None else "mode_change"

    @property
    def name(self) -> str:
        return self.game if self.mode is None else f"{self.game}-mode{self.mode}"


def _code_of(network: Job | None) -> Extras:
    return Extras(code=network.extras.code if network else None)


class DataJobs:
    def __init__(self, settings: Settings, site: Site, table: JobTable) -> None:
        self._settings, self.site, self.table = settings, site, table
        self._expert_model = overridden(settings.model, settings.expert.model, "expert.model")
        # The expert is trained end to end, so there is nothing to cache.
        rainbow = {**settings.expert.rainbow, "cached_views": 0, "refreshed_views": 0}
        self._expert_rainbow = overridden(narrowed(Rainbow, RAINBOW.settings_in(settings)), rainbow, "expert.rainbow")
        if settings.expert.rows > self._expert_rainbow.steps:
            raise UserError("expert.rows cannot be more than expert.rainbow.steps.")
        self._local_data = None
        if any(source.is_folder for source in settings.data.sources) or any(
            folder.exists() for folder in (site.results / "fingerprints", site.data / "downloads")
        ):
            from atari_pb.study.local_data import LocalData  # lazy, because it loads NumPy

            self._local_data = LocalData(settings.data.sources, site)
        self.behaviours = Behaviours(site.results)
        self._environments = plan_environments(settings, self.behaviours)
        site.environments.update({name: tried for name, (tried, _) in self._environments.items()})
        self.imports = Imports(site, table, self.behaviours)
        self.emulator = cache(self._emulator)
        self.slice = cache(self._slice)
        self.dataset = cache(self._dataset)
        self.starts = cache(self._starts)

    @cached_property
    def open(self) -> OpenJobs:
        return OpenJobs(self._settings, self.site, self.table)

    def _dataset(self, origin: str | None) -> "DatasetJobs | None":
        """The jobs of an entry of `datasets`, or None for a built-in origin."""
        if origin not in self._settings.datasets:
            return None
        kind = resolve_name(_DATASET_JOBS[self._settings.datasets[origin].kind])
        return kind(origin, self._settings, self.site, self.table, self.behaviours)

    def origin(self, task: Task, chosen: str | None = None) -> str:
        """Return a task's origin (data source). Throughout this class, `chosen` overrides `data.origin`."""
        origins = self._settings.data.origin
        origin = chosen or (origins.get(task.game) if task.mode is None else None) or origins.get(task.distribution)
        if origin is None and task.distribution == "other":  # no download covers such a task
            needed = task.game in expand_groups(self._settings.games.pretrain) or any(
                SCENARIOS[name].needs_demonstrations for name in self._settings.scenarios
            )
            origin = "open" if needed else "none"
        if origin is None:
            raise UserError(f"data.origin has no entry for {task.name}. Give it one for {task.distribution}.")
        if origin in ORIGINS and not (task.game in DEFAULT_SUITE.tasks or task.spec.has_teacher):
            return "none"  # online learning needs no data
        if origin == "teacher" and not task.spec.has_teacher:
            taught = [name for name, other in suite_of(task.game).tasks.items() if other.has_teacher]
            raise UserError(
                f"{task.game} has no scripted teacher; {', '.join(taught) or 'none of its suite'} have. "
                f"Choose one of those, or set data.origin to {{{task.game}: open}} or {{{task.game}: download}}."
            )
        dataset = self._settings.datasets.get(origin)
        if task.mode is not None and (origin == "download" or (dataset and not dataset.is_recorded_here)):
            raise UserError(f"No stored data set has the changed modes: data.origin.mode_change cannot be {origin}.")
        return origin

    def _emulator(self, task: Task, preset: str | None = None) -> EmulatorSpec:
        settings = self._settings.emulator
        suite = suite_of(task.game)
        rom = self.site.roms and suite.own_file(task.game, self.site.roms)
        tried, content = self._environments.get(task.game, (None, None))
        return EmulatorSpec(
            game=task.game,
            preset=preset if preset and preset in suite.presets else suite.preset(settings.preset),
            max_steps=(tried and tried.entry.max_steps) or settings.max_steps,
            environment=content,
            mode=task.mode,
            own_rom=sha256_of(rom) if rom and rom.exists() else None,
        )

    def runs(self, task: Task, wanted: tuple[int, ...], chosen: str | None = None) -> list[int]:
        """Return the `wanted` runs of the data that are not excluded and do not exceed `record.runs`."""
        if self._layout(task, chosen) in EPISODE_LAYOUTS:  # episode layouts have no runs to exclude
            return sorted(wanted)
        excluded = self._settings.data.exclude_runs.get(task.game, ())
        most = self._settings.record.runs if self.origin(task, chosen) == "record" else max(wanted)
        return [run for run in sorted(wanted) if run not in excluded and run <= most]

    def _layout(self, task: Task, chosen: str | None) -> str | None:
        dataset = self._settings.datasets.get(self.origin(task, chosen))
        return dataset.layout if dataset else None

    def has_one_recording(self, task: Task, chosen: str | None = None) -> bool:
        origin = self.origin(task, chosen)
        as_the_authors = origin == "download" or self._layout(task, chosen) == "atari_pb"
        return origin == "expert" or (as_the_authors and task.distribution == "far_ood")

    def slices(
        self,
        task: Task,
        runs: tuple[int, ...],
        checkpoints: tuple[Checkpoint, ...],
        rows: int,
        chosen: str | None = None,
    ) -> tuple[Job, ...]:
        if self.origin(task, chosen) == "none":
            raise UserError(
                f"There is no data for {task.game}. Name some in `datasets` and data.origin, or "
                + (
                    "learn it online, by another scenario."
                    if task.distribution == "other"
                    else "use its ATC study's target."
                )
            )
        if self._layout(task, chosen) in EPISODE_LAYOUTS:  # take the same number of transitions from the start
            return (self.slice(task, 1, "last", len(runs) * len(checkpoints) * rows, chosen),)
        if self.has_one_recording(task, chosen):
            checkpoint: Checkpoint = "last" if self.origin(task, chosen) == "expert" else _FAR_OOD_CHECKPOINT
            return (self.slice(task, _FAR_OOD_RUN, checkpoint, self._settings.expert.rows, chosen),)
        if not (kept := self.runs(task, runs, chosen)):
            raise UserError(
                f"None of runs {list(runs)} is left for {task.game}. See data.exclude_runs and record.runs."
            )
        return tuple(self.slice(task, run, checkpoint, rows, chosen) for run in kept for checkpoint in checkpoints)

    def _slice(self, task: Task, run: int, checkpoint: Checkpoint, rows: int, chosen: str | None = None) -> Job:
        settings, origin, stem = self._settings, self.origin(task, chosen), slice_stem(run, checkpoint, rows)
        if own := self.dataset(origin):
            folder = self.site.data / "slices" / task.name
            return own.slice(folder, self.emulator(task, "dopamine"), run, checkpoint, rows)
        if origin == "open":
            return self.open.slice(task.name, self.emulator(task, "dopamine"), run, checkpoint, rows)
        spec: TeacherSpec | DownloadSpec | CutSpec
        inputs: dict[str, tuple[Job, ...]] = {}
        if origin == "teacher":
            first, last = settings.teacher.epsilon
            fallen = 1.0 if checkpoint == "last" else min(1.0, checkpoint / settings.teacher.last_checkpoint)
            epsilon = round(first + (last - first) * fallen, 9)
            emulator = self.emulator(task, "dopamine")
            rule = "record_teacher"
            spec = TeacherSpec(emulator=emulator, run=run, checkpoint=checkpoint, rows=rows, epsilon=epsilon)
        elif origin == "download":
            checkpoints = settings.data.last_checkpoints if checkpoint == "last" else (checkpoint,)
            rule, spec = "slice", DownloadSpec(game=task.game, run=run, checkpoints=checkpoints, rows=rows)
            receipt = self.site.data / "downloads" / task.game / f"{stem}-{spec.suffix('download')}.json"
            if self._local_data and (spec := self._local_data.named(spec, receipt)).content:
                receipt = receipt.with_stem(f"{stem}-{spec.suffix('download')}")
            inputs["download"] = (self.table.add(Job("download", receipt, spec)),)
        else:
            agent = self.agent(task, "expert" if origin == "expert" else "record", run)
            assert isinstance(agent.spec, AgentSpec)
            number = len(agent.spec.log_from) - 1 if checkpoint == "last" else checkpoint
            if number >= len(agent.spec.log_from) or rows > agent.spec.rows:
                raise UserError(
                    f"{task.game} needs {rows:,} transitions of checkpoint {checkpoint}. "
                    "Raise record.rows or record.last_checkpoint to cover that."
                )
            rule, spec = "cut", CutSpec(agent=agent.name, checkpoint=number, rows=rows)
            inputs["agent"] = (agent,)
        path = self.site.data / "slices" / task.name / f"{_SLICE_KINDS[rule]}-{stem}-{spec.suffix(rule)}.slice"
        return self.table.add(Job(rule, path, spec, inputs))

    def held_out(self, task: Task, cloning: "CloningSection") -> Job | None:
        """Return a slice of held-out demonstrations, or None if that would need another download or agent."""
        shared = OFFLINE_BC.settings_in(self._settings)  # so that all methods get the same held-out data
        origin, rows, emulator = self.origin(task), min(shared.rows, HELD_OUT_ROWS), self.emulator(task, "dopamine")
        dataset, cloned = self._settings.datasets.get(origin), self.slices(task, cloning.runs, ("last",), cloning.rows)
        if dataset and dataset.kind == "episodes":
            used = max(len(each.runs) * each.rows for each in (cloning, shared))
            return cast("EpisodeJobs", self.dataset(origin)).beyond(task.game, rows, used)
        if origin in ("expert", "record"):
            (agent,) = cloned[0].inputs["agent"]
            spec = CutSpec(agent=agent.name, checkpoint=None, rows=rows)
            path = cloned[0].path.with_stem(f"agent-held-out-{rows}-{spec.suffix()}")
            return self.table.add(Job("cut", path, spec, {"agent": (agent,)}, Extras(code=agent.extras.code)))
        if (run := cloning.held_out_run) in cloning.runs:
            raise UserError(f"offline_bc.held_out_run is {run}, which offline_bc.runs clones. Choose another run.")
        if run is None:
            run = next(number for number in count(1) if number not in (*cloning.runs, *shared.runs))
            if origin == "open":  # never mix shipped logs with logs of a locally trained demonstrator
                shipped = (self.open.is_shipped(task.name, emulator, each, cloning.rows) for each in cloning.runs)
                available = self.open.is_shipped(task.name, emulator, run, rows) or not all(shipped)
            else:
                available = origin == "teacher" or bool(dataset and dataset.kind == "policy")
            if not available:
                return None
        return None if self.has_one_recording(task) else self.slice(task, run, "last", rows)

    def _starts(self, task: Task, validation: bool = False) -> Job | None:
        """Return the job that saves the start states of evaluation segments, or None for whole episodes."""
        if not (segments := (play := self._settings.play).segments):
            return None
        if (origin := self.origin(task)) != "open":
            raise UserError(
                f"play.segments starts from logs of open data, and the origin of {task.name} is {origin}. "
                "Set data.origin to open, or leave play.segments empty."
            )
        if validation and segments.validation_run == segments.run:
            raise UserError("blind chooses its policy in play.segments.validation_run, which cannot be its `run`.")
        run = segments.validation_run if validation else segments.run
        return self.open.starts(task.name, self.emulator(task, "dopamine"), run, play.episodes)

    def agent(self, task: Task, role: Literal["expert", "record"], run: int) -> Job:
        settings, rainbow = self._settings, self._expert_rainbow
        if role == "expert":
            rows, emulator = settings.expert.rows, self.emulator(task)
            log_from: tuple[int, ...] = (rainbow.steps - rows,)
        else:
            record = settings.record
            rows, emulator = record.rows, self.emulator(task, "dopamine")
            log_from = tuple(number * record.steps_per_checkpoint for number in range(record.last_checkpoint + 1))
            rainbow = overridden(rainbow, {"steps": log_from[-1] + rows}, "record")
        start = self.imports.backbone(self._expert_model, run, task.spec.observations, "expert.model")
        spec = AgentSpec(
            role=role,
            emulator=emulator,
            run=run,
            model=self.imports.model(self._expert_model, start),
            start=self.imports.trained_from(identity(start), start) if start else None,
            augmentation=settings.augmentation,
            rainbow=rainbow,
            log_from=log_from,
            rows=rows,
        )
        path = self.site.results / "agents" / task.name / f"{role}-run{run}-{spec.suffix()}.safetensors"
        return self.table.add(Job("train_agent", path, spec, {"start": (start,)} if start else {}, _code_of(start)))

    def reference(
        self,
        task: Task,
        policy: Literal["random", "teacher", "held_actions", "agent", "blind"],
        agent: Job | None = None,
        play: Play | None = None,
        demonstrations: tuple[Job, ...] = (),
    ) -> Job:
        starts = self.starts(task, validation=policy == "blind")
        spec = ReferenceSpec(
            policy=policy,
            emulator=self.emulator(task),
            play=play or self._settings.play,
            agent=agent.name if agent else None,
            starts=starts.name if starts else None,
            data=names_digest(demonstrations) if demonstrations else None,
        )
        path = self.site.results / "references" / task.name / f"{policy}-{spec.suffix()}.json"
        inputs = {"agent": (agent,), **agent.inputs} if agent else {}
        inputs |= ({"starts": (starts,)} if starts else {}) | ({"slices": demonstrations} if demonstrations else {})
        return self.table.add(Job("measure", corrected(path, spec.emulator), spec, inputs, _code_of(agent)))

    def prove_sources(self) -> bool:
        """Check that new URLs serve the same data as before. Return True if file names may need replanning."""
        if not (self._local_data and self._local_data.unproven):
            return False
        from atari_pb.data.download import prove
        from atari_pb.data.sources import Sources

        sources = Sources(narrowed(Network, self._settings.data), self.site.data / "downloads")
        progress = Progress("downloads compared with the new data.sources", len(self._local_data.unproven))
        for done, (spec, receipt) in enumerate(self._local_data.unproven, 1):
            prove(spec, receipt, sources, self.site.results)
            progress.update(done)
        return True

    def has_other_rom(self, task: Task) -> bool:
        """Whether the task's data comes from DQN Replay, and the evaluation ROM draws the game differently."""
        dataset = self._settings.datasets.get(origin := self.origin(task))
        is_replay = dataset.kind == "replay" if dataset else origin == "download"
        return is_replay and task.game in REDRAWN_GAMES and not self.emulator(task).own_rom
