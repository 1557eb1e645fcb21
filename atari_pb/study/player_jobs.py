"""The jobs of an entry of `datasets` which is recorded here, by a user's policy or by DQN checkpoints."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from atari_pb.config.settings import Settings
from atari_pb.data.agent_files import AgentFiles
from atari_pb.data.gzip_stream import gzip_checksum
from atari_pb.data.last_seen import LastSeen
from atari_pb.data.transports import open_transport
from atari_pb.errors import UserError
from atari_pb.files import read_json, read_tensor_header
from atari_pb.migrations import changed_files
from atari_pb.specs.datasets import OBSERVATION_NAMES, AgentDownloadSpec, Player, PlayerReferenceSpec, PolicySpec
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec, Spec, digest
from atari_pb.specs.site import Extras, Network, Site, is_folder
from atari_pb.specs.validation import narrowed
from atari_pb.study.dataset_jobs import DatasetJobs
from atari_pb.study.jobs import Job, JobTable, slice_stem
from atari_pb.user_code.asking import ask
from atari_pb.user_code.behaviour import Behaviour, Behaviours
from atari_pb.user_code.hashing import code_hash
from atari_pb.user_code.signatures import function_signature

Describe = Callable[[Player], tuple[Spec, Path]]
_BEHAVIOUR = "atari_pb.scenarios.players:policy_behaviour"
_OFFERED = ("game", "env", "run", "checkpoint")


class PlayerJobs(DatasetJobs):
    @abstractmethod
    def epsilon(self, checkpoint: Checkpoint) -> float: ...

    @abstractmethod
    def reference_runs(self, runs: Sequence[int]) -> Sequence[int]:
        """Return those of `runs` that have distinct demonstrators."""

    @abstractmethod
    def _job(self, rule: str, describe: Describe, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint) -> Job: ...

    def slice(self, folder: Path, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint, rows: int) -> Job:
        def describe(player: Player) -> tuple[Spec, Path]:
            epsilon = self.epsilon(checkpoint)
            spec = PolicySpec(
                emulator=emulator, run=run, checkpoint=checkpoint, rows=rows, epsilon=epsilon, player=player
            )
            return spec, folder / f"policy-{slice_stem(run, checkpoint, rows)}-{spec.suffix()}.slice"

        return self._table.add(self._job("record_policy", describe, emulator, run, checkpoint))

    def reference(self, task_name: str, emulator: EmulatorSpec, run: int) -> Job:
        def describe(player: Player) -> tuple[Spec, Path]:
            play = self._settings.play
            spec = PlayerReferenceSpec(
                policy="agent", emulator=emulator, play=play, agent=f"run {run}", player=player, run=run
            )
            return spec, self._site.results / "players" / task_name / f"run{run}-{spec.suffix()}.json"

        return self._table.add(self._job("measure_player", describe, emulator, run, "last"))


class PolicyJobs(PlayerJobs):
    def __init__(self, name: str, settings: Settings, site: Site, table: JobTable, behaviours: Behaviours) -> None:
        super().__init__(name, settings, site, table, behaviours)
        file, _, function = str(self.dataset.policy).rpartition(":")
        self._file, arguments = Path(file).expanduser(), self.dataset.arguments
        self._takes = self._parameters(function)
        self.ignores = () if self._takes is None or "checkpoint" in self._takes else ("checkpoints",)
        code = code_hash(self._file)
        self._player = Player(content=code, function=function, arguments=arguments, actions=self.dataset.actions)

    def _parameters(self, name: str) -> list[str] | None:
        """The names of a function's parameters, or None where `name` is not a plain function of the file."""
        if (signature := function_signature(self._file, name)) is None:
            return None
        place, taken = f"{self._file}:{name}", signature.arguments
        given = (*_OFFERED, *self.dataset.arguments, *(key for key in list(taken)[:1] if key in OBSERVATION_NAMES))
        if missing := [key for key in taken if taken[key].default is ... and key not in given]:
            raise UserError(
                f"{place} needs `{missing[0]}`. Give it under datasets.{self.name}.arguments, or take only "
                f"{', '.join(_OFFERED)}. A function that is the policy itself takes `observation` first."
            )
        if stray := [key for key in self.dataset.arguments if key not in taken and not signature.takes_any]:
            raise UserError(f"{place} takes no `{stray[0]}`. Take it out of datasets.{self.name}.arguments.")
        return list(taken)

    def epsilon(self, checkpoint: Checkpoint) -> float:
        return self.dataset.epsilon or 0.0

    def reference_runs(self, runs: Sequence[int]) -> Sequence[int]:
        return runs if self._takes is None or "run" in self._takes else runs[:1]

    def _job(self, rule: str, describe: Describe, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint) -> Job:
        player, taken = self._player, _OFFERED if self._takes is None else self._takes
        asked = (run if "run" in taken else 1, checkpoint if "checkpoint" in taken else "last")

        def measure() -> Behaviour:
            return ask(_BEHAVIOUR, self._file, player, emulator, *asked, self._site.roms)

        group = [player.model_dump(mode="json"), emulator.game, emulator.mode, emulator.own_rom, *asked]
        tag, record = self._behaviours.tag(group, player.content, measure, self._file)
        spec, path = describe(player.model_copy(update={"loaded": tag or self._first_tag(describe(player)[1], record)}))
        return Job(rule, path, spec, extras=Extras(dataset=self.name, file=self._file, behaviour=record))

    def _first_tag(self, path: Path, record: Path) -> str | None:
        """Return a file-name tag if another policy made the untagged file (in a shared paths.data, or release 0.2)."""
        header = read_tensor_header(path) if path.suffix == ".slice" and path.exists() else {}
        if header.get("behaviour") and not (ours := Behaviour.load(record)).matches(Behaviour(**header["behaviour"])):
            return ours.coarse_hash()
        noted = self._site.results / "fingerprints" / "policies" / path.parent.name / f"{path.stem}.json"
        return changed_files(read_json(noted) if noted.exists() else header.get("loaded", {}))


class AgentJobs(PlayerJobs):
    _PUBLISHED_SEEDS = 3
    _EPSILON, _EARLY_EPSILONS = 0.01, (1.0, 0.1, 0.1)
    """Early checkpoints get more noise: DQN Replay starts at random, and no published agent matches files 1 and 2."""

    def __init__(self, name: str, settings: Settings, site: Site, table: JobTable, behaviours: Behaviours) -> None:
        super().__init__(name, settings, site, table, behaviours)
        self._seen = LastSeen(site.results, name, self._location, self._layout) if is_folder(self._location) else None
        self._network = narrowed(Network, settings.data).model_copy(update={"sources": ()})

    @cached_property
    def _files(self) -> AgentFiles:
        assert self._seen
        folder = self._seen.folder
        return AgentFiles((path.relative_to(folder).as_posix() for path in folder.rglob("model_*.gz")), folder)

    def games(self) -> Sequence[str] | None:
        return self._seen.look("games", "games", lambda _: sorted(self._files.by_game)) if self._seen else None

    def epsilon(self, checkpoint: Checkpoint) -> float:
        if self.dataset.epsilon is not None:
            return self.dataset.epsilon
        is_early = checkpoint != "last" and checkpoint < len(self._EARLY_EPSILONS)
        return self._EARLY_EPSILONS[int(checkpoint)] if is_early else self._EPSILON

    def reference_runs(self, runs: Sequence[int]) -> Sequence[int]:
        return runs[: self._PUBLISHED_SEEDS]

    def _job(self, rule: str, describe: Describe, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint) -> Job:
        self.require(game := emulator.game)
        if seen := self._seen:

            def look(_: object) -> list[str]:
                name = self._files.nearest(game, run, checkpoint)
                return [name, gzip_checksum(str(seen.folder / name))]

            name, checksum = seen.look(game, f"{run}-{checkpoint}", look)
            spec, path = describe(Player(content=checksum))
            return Job(rule, path, spec, extras=Extras(dataset=self.name, file=seen.folder / name))
        source = digest(open_transport(self._location).describe(""))
        wanted = AgentDownloadSpec(game=game, run=run, checkpoint=checkpoint, source=source)
        receipt = self._site.data / "downloads" / game / f"agent-run{run}-{checkpoint}-{wanted.suffix()}.json"
        extras = self._extras.model_copy(update={"network": self._network})
        download = self._table.add(Job("download_agent", receipt, wanted, extras=extras))
        spec, path = describe(Player(content=wanted.suffix()))
        return Job(rule, path, spec, {"agent": (download,)}, Extras(dataset=self.name))
