"""The jobs that make open data. If an action log ships with the package, its demonstrator is not trained."""

from collections.abc import Iterable
from functools import cache

from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.files import sha256_of
from atari_pb.scenarios.open_data import SHIPPED, LogFile, LoggedScoreSpec, LogSpec, PlayerSpec, ReplaySpec, StartsSpec
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.specs.site import Site
from atari_pb.specs.validation import overridden
from atari_pb.study.jobs import Job, JobTable, slice_stem
from atari_pb.suites.atari.games import DQN_REPLAY_STEP_LIMIT


class OpenJobs:
    """Plan demonstrators and action logs. In this class, `task` is a game's folder name, including its mode."""

    def __init__(self, settings: Settings, site: Site, table: JobTable) -> None:
        if settings.open_data is None:
            raise UserError("config.yaml has no section open_data, for the origin open. Run `atari-pb init --upgrade`.")
        self._settings, self._site, self._table = settings.open_data, site, table
        self._player, self._log = cache(self._plan_player), cache(self._plan_log)

    def _plan_player(self, task: str, emulator: EmulatorSpec) -> Job:
        settings, ppo = self._settings, self._settings.ppo
        if emulator.mode is None and (changes := settings.ppo_by_game.get(emulator.game)):
            ppo = overridden(ppo, changes, f"open_data.ppo_by_game.{emulator.game}")
        # Log whole episodes, so that one log serves any `max_steps`.
        whole = emulator.model_copy(update={"max_steps": DQN_REPLAY_STEP_LIMIT})
        spec = PlayerSpec(emulator=whole, ppo=ppo, width=settings.width, seed=settings.seed)
        return Job("train_player", self._site.results / "players" / task / f"ppo-{spec.suffix()}.safetensors", spec)

    def _log_spec(
        self, task: str, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int
    ) -> tuple[LogSpec, str]:
        """A log's spec, and its path inside a folder of logs."""
        player, rows = self._player(task, emulator), max(rows, self._settings.rows)
        spec = LogSpec(
            emulator=dict(player.spec)["emulator"],
            player=player.name,
            run=run,
            checkpoint=checkpoint,
            rows=rows,
            temperature=self._settings.temperature,
        )
        return spec, f"{task}/{slice_stem(run, checkpoint, rows)}-{spec.suffix()}.gz"

    def _plan_log(
        self, task: str, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int
    ) -> tuple[LogFile, tuple[Job, ...]]:
        """Return a log's file and the job that makes it. A shipped log needs no job."""
        spec, name = self._log_spec(task, emulator, run, checkpoint, rows)
        if (SHIPPED / name).exists():
            return LogFile(name=name, shipped=sha256_of(SHIPPED / name)), ()
        file, inputs = LogFile(name=name), {"player": (self._table.add(self._player(task, emulator)),)}
        return file, (self._table.add(Job("log_actions", file.path(self._site.data), spec, inputs)),)

    def slice(self, task: str, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int) -> Job:
        file, jobs = self._log(task, emulator, run, checkpoint, rows)
        spec = ReplaySpec(log=file, rows=rows)
        path = self._site.data / "slices" / task / f"open-{slice_stem(run, checkpoint, rows)}-{spec.suffix()}.slice"
        return self._table.add(Job("replay_log", path, spec, {"log": jobs}))

    def is_shipped(self, task: str, emulator: EmulatorSpec, run: int, rows: int) -> bool:
        return (SHIPPED / self._log_spec(task, emulator, run, "last", rows)[1]).exists()

    def starts(self, task: str, emulator: EmulatorSpec, run: int, count: int) -> Job:
        file, jobs = self._log(task, emulator, run, "last", 0)
        spec = StartsSpec(log=file, rows=self._settings.rows, count=count)
        path = self._site.data / "starts" / task / f"run{run}-{count}-{spec.suffix()}.gz"
        return self._table.add(Job("save_starts", path, spec, {"log": jobs}))

    def reference(self, task: str, emulator: EmulatorSpec, runs: Iterable[int], rows: int, play: Play) -> Job:
        """Return the job that scores the demonstrator on the evaluation segments, or else on these runs' logs."""
        segments = (play.episodes, play.segments.steps) if play.segments else None
        runs, rows = ([play.segments.run], 0) if play.segments else (runs, rows)
        logs = [self._log(task, emulator, run, "last", rows) for run in runs]
        spec = LoggedScoreSpec(emulator=emulator, logs=tuple(file for file, _ in logs), segments=segments)
        path = self._site.results / "references" / task / f"open-{spec.suffix()}.json"
        return self._table.add(Job("score_logs", path, spec, {"logs": tuple(job for _, jobs in logs for job in jobs)}))
