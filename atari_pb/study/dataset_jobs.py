"""The jobs that import an entry of `datasets` that is stored as files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from atari_pb.config.settings import Settings
from atari_pb.data.fingerprints import files_fingerprint
from atari_pb.data.last_seen import LastSeen
from atari_pb.data.sources import place_of
from atari_pb.errors import UserError
from atari_pb.specs.datasets import Dataset
from atari_pb.specs.jobs import Checkpoint, DownloadSpec, EmulatorSpec, digest
from atari_pb.specs.site import Extras, Network, Site, Source
from atari_pb.specs.validation import narrowed
from atari_pb.study.jobs import Job, JobTable, slice_stem
from atari_pb.suites import TASKS
from atari_pb.suites.episode_folder import EpisodeFolder
from atari_pb.user_code.behaviour import Behaviours


class DatasetJobs(ABC):
    ignores: tuple[str, ...] = ()
    """The keys of `pretrain` that have no effect on this data set."""

    def __init__(self, name: str, settings: Settings, site: Site, table: JobTable, behaviours: Behaviours) -> None:
        self.name, self._settings, self._site, self._table = name, settings, site, table
        self._behaviours = behaviours
        self.dataset: Dataset = settings.datasets[name]
        self._layout, self._location = self.dataset.layout or "", self.dataset.location or ""
        self._extras = Extras(dataset=name, location=self._location)

    def games(self) -> Sequence[str] | None:
        """Return the data set's games, or None if it is not limited to a known list."""
        return None

    def lacks(self, game: str) -> Sequence[str]:
        """Which of "actions" and "rewards" the data set lacks in this game."""
        return ()

    def require(self, game: str) -> None:
        if (games := self.games()) is not None and game not in games:
            held = ", ".join(games[:8]) + (" and more" if games[8:] else "")
            raise UserError(
                f"The data set {self.name} has no {game}, only {held or 'other folders'}. "
                "Add that game to it, give it another data.origin, or leave it out."
            )

    @abstractmethod
    def slice(self, folder: Path, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int) -> Job:
        """Return a slice's job. A recorded data set runs `emulator`, and a stored data set reads only its `game`."""


class ReplayJobs(DatasetJobs):
    """A data set laid out like DQN Replay. Its data may differ from DQN Replay, so file names hash its content."""

    def __init__(self, name: str, settings: Settings, site: Site, table: JobTable, behaviours: Behaviours) -> None:
        super().__init__(name, settings, site, table, behaviours)
        self._source = Source(layout=self._layout, location=self._location)
        network = narrowed(Network, settings.data).model_copy(update={"sources": (self._source,)})
        self._extras = self._extras.model_copy(update={"network": network})
        self._seen = LastSeen(site.results, name, self._location, self._layout) if self._source.is_folder else None
        self._games = self._seen.look("games", "games", self._folders) if self._seen else None

    def _folders(self, _: object) -> list[str]:
        return [game for game in TASKS if self._seen and (self._seen.folder / game).is_dir()]

    def games(self) -> Sequence[str] | None:
        return self._games

    def _content(self, spec: DownloadSpec, stem: str) -> str:
        if (seen := self._seen) is None:
            return digest([self._layout, place_of(self._source)])
        if content := seen.look(spec.game, stem, lambda _: files_fingerprint(self._layout, seen.folder, spec)):
            return content
        raise UserError(
            f"{seen.folder} has no run {spec.run}, checkpoint {' or '.join(map(str, spec.checkpoints))} of {spec.game} "
            f"in the layout {self._layout}. Set pretrain's runs, checkpoints and held_out, and offline_bc.runs, to fit."
        )

    def slice(self, folder: Path, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int) -> Job:
        self.require(emulator.game)
        checkpoints = self._settings.data.last_checkpoints if checkpoint == "last" else (checkpoint,)
        spec = DownloadSpec(game=emulator.game, run=run, checkpoints=checkpoints, rows=rows)
        stem = slice_stem(run, checkpoint, rows)
        spec = spec.model_copy(update={"content": self._content(spec, stem.rpartition("-")[0])})
        receipt = self._site.data / "downloads" / spec.game / f"{stem}-{spec.suffix('download')}.json"
        inputs = {"download": (self._table.add(Job("download", receipt, spec, extras=self._extras)),)}
        path = folder / f"replay-{stem}-{spec.suffix('slice')}.slice"
        return self._table.add(Job("slice", path, spec, inputs, Extras(dataset=self.name)))


class EpisodeJobs(DatasetJobs):
    """A data set of episodes. Each game becomes one slice, so that a packed file is unpacked only once."""

    ignores = ("rows", "runs", "checkpoints")

    def __init__(self, name: str, settings: Settings, site: Site, table: JobTable, behaviours: Behaviours) -> None:
        super().__init__(name, settings, site, table, behaviours)
        self._folder = EpisodeFolder(name, self._layout, self._location, self.dataset.actions, site.results)

    def games(self) -> Sequence[str]:
        return self._folder.games

    def lacks(self, game: str) -> Sequence[str]:
        return self._folder.lacks(game)

    def _used(self, game: str) -> int:
        self.require(game)
        return min(filter(None, (self._folder.rows(game), self.dataset.rows)))

    def _job(self, game: str, rows: range) -> Job:
        def job(actions: str | None) -> Job:
            spec = self._folder.spec(game, rows).model_copy(update={"actions": actions})
            path = self._site.data / "slices" / game / f"episodes-{rows.start}-{rows.stop}-{spec.suffix()}.slice"
            return Job("import_episodes", path, spec, extras=self._extras)

        # `minimal` changes no transition, so it is not hashed. An older release's slice that hashed it is still reused.
        named = job(actions := self._folder.action_set(game))
        return self._table.add(job(None) if actions == "minimal" and not named.path.exists() else named)

    def whole(self, game: str) -> Job:
        return self._job(game, range(self._used(game)))

    def beyond(self, game: str, rows: int, taken: int | None = None) -> Job | None:
        """Return the job for up to `rows` transitions after the first `taken`, or after the data set's `rows`."""
        left = range(min(filter(None, (self._used(game), taken))), self._folder.rows(game))[:rows]
        return self._job(game, left) if left else None

    def slice(self, folder: Path, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int) -> Job:
        rows = min(rows, self._used(emulator.game))
        if "actions" in self.lacks(emulator.game):
            raise UserError(
                f"The data set {self.name} has no actions in {emulator.game}, so it cannot give demonstrations. "
                f"Take it out of data.origin, and set pretrain.dataset: {self.name}."
            )
        return self._job(emulator.game, range(rows))
