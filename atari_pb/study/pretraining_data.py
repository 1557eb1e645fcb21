"""The slices (files of transitions) that encoders are pre-trained on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from atari_pb.config.methods import Method
from atari_pb.config.settings import Settings, chosen_games, origin_named
from atari_pb.errors import UserError
from atari_pb.specs.validation import leaves
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.jobs import Job
from atari_pb.user_code.asking import ask

if TYPE_CHECKING:
    from atari_pb.study.dataset_jobs import DatasetJobs, EpisodeJobs


@cache
def _window_needs(spec: str, game: str, file: Path | None) -> set[str]:
    with suppress(UserError):  # the objective may need its own backbone; pre-training then checks it
        return ask("atari_pb.training.learner:window_needs", file, spec, game)
    return set()


class PretrainingData:
    """Each method's pre-training data. Where `method` is None, the study's default data is meant."""

    def __init__(self, settings: Settings, data: DataJobs) -> None:
        self._settings, self._all_settings, self._data = settings.pretrain, settings, data
        self.games = chosen_games(settings, settings.games.pretrain)
        """The games of `games.pretrain`. A data set may have fewer."""
        self._games_in, self._slices_in = cache(self._games), cache(self._slices)
        self._rows_in = cache(self._rows)

    def dataset(self, method: Method | None = None) -> str | None:
        """An entry of `datasets` or a built-in origin, or None where each game follows `data.origin`."""
        if method and method.dataset:
            return origin_named(self._all_settings, method.dataset, f"method_settings.{method.entry}.dataset")
        return self._settings.dataset and origin_named(self._all_settings, self._settings.dataset, "pretrain.dataset")

    def games_of(self, method: Method | None = None) -> tuple[str, ...]:
        return self._games_in(self.dataset(method))

    def _games(self, dataset: str | None) -> tuple[str, ...]:
        if not self.games:
            raise UserError("games.pretrain is empty, so nothing can be pre-trained.")
        if not (own := self._data.dataset(dataset)) or (held := own.games()) is None:
            return self.games
        if games := tuple(game for game in self.games if game in held):
            return games
        hint = f"Set games.pretrain to [{', '.join(held)}]." if held else "Give each game a folder of its name."
        raise UserError(f"The data set {dataset} has none of the games in games.pretrain. {hint}")

    def _own(self, game: str, dataset: str | None) -> "DatasetJobs | None":
        return self._data.dataset(self._data.origin(Task(game), dataset))

    def _episodes(self, game: str, dataset: str | None) -> "EpisodeJobs | None":
        own = self._own(game, dataset)
        return cast("EpisodeJobs", own) if own and own.dataset.kind == "episodes" else None

    def slices(self, method: Method | None = None) -> tuple[Job, ...]:
        slices, incomplete = self._slices_in(self.dataset(method))
        for own, game in incomplete if method and method.objective else ():
            if method and (lacking := sorted(self._needs(method, game) & {*own.lacks(game)})):
                raise UserError(
                    f"{method.name} needs {' and '.join(lacking)}, and the data set {own.name} has none in {game}. "
                    f"Leave {method.entry} out, or give it other data in method_settings.{method.entry}.dataset."
                )
        return slices

    def _needs(self, method: Method, game: str) -> set[str]:
        """Return which of "actions" and "rewards" the method's objective needs."""
        model = method.model.model_copy(update={"backbone": "tiny_cnn", "arguments": {}})
        spec = replace(method, model=model).encoder_spec(self._all_settings.augmentation)
        return _window_needs(spec.model_dump_json(), game, method.file)

    def _slices(self, dataset: str | None) -> tuple[tuple[Job, ...], list[tuple["DatasetJobs", str]]]:
        """Return the slices, and one example game for each combination of missing actions and rewards."""
        settings, slices, incomplete = self._settings, list[Job](), {}
        for game in self._games_in(dataset):
            if episodes := self._episodes(game, dataset):
                slices.append(episodes.whole(game))
                if lacks := tuple(episodes.lacks(game)):
                    incomplete[lacks] = (episodes, game)
            else:
                checkpoints = tuple(sorted(settings.checkpoints))
                slices += self._data.slices(Task(game), settings.runs, checkpoints, settings.rows, dataset)
        return tuple(slices), list(incomplete.values())

    def rows(self, method: Method | None = None) -> int:
        return self._rows_in(self.dataset(method))

    def _rows(self, dataset: str | None) -> int:
        return sum(dict(job.spec)["rows"] for job in self._slices_in(dataset)[0])

    def held_out(self, method: Method) -> tuple[Job, ...]:
        data, held_out, dataset = self._data, self._settings.held_out, self.dataset(method)
        if held_out is None:
            return ()
        jobs: list[Job | None] = []
        for task in map(Task, self._games_in(dataset)):
            if episodes := self._episodes(task.game, dataset):
                jobs.append(episodes.beyond(task.game, held_out.rows))
            elif held_out.run in self._settings.runs:
                raise UserError(f"pretrain.held_out.run is {held_out.run}, which is trained on. Choose another run.")
            elif not data.has_one_recording(task, dataset) and data.runs(task, (held_out.run,), dataset):
                jobs.append(data.slice(task, held_out.run, held_out.checkpoint, held_out.rows, dataset))
        return tuple(filter(None, jobs))

    def ignores(self, overrides: Mapping[str, Any], method: Method) -> bool:
        """Whether the method's data ignores a variant's overrides, which would make the variant's label false."""
        keys, dataset = leaves(overrides), self.dataset(method)
        if not method.objective or any(key.endswith(".dataset") for key in keys):
            return False
        owners = (self._own(game, dataset) for game in self._games_in(dataset))
        return all(own and any(f"pretrain.{key}" in keys for key in own.ignores) for own in owners)
