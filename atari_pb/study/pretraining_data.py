"""What an encoder is pre-trained on."""

from functools import cached_property

from atari_pb.errors import UserError
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.jobs import Job
from atari_pb.study.methods import Method
from atari_pb.study.settings import Settings, chosen_games


class PretrainingData:
    def __init__(self, settings: Settings, data: DataJobs) -> None:
        self._settings, self._data = settings.pretrain, data
        self.games = chosen_games(settings, settings.games.pretrain)

    def slices(self, method: Method | None = None) -> tuple[Job, ...]:
        return self._slices

    @cached_property
    def _slices(self) -> tuple[Job, ...]:
        if not self.games:
            raise UserError("games.pretrain is empty, so nothing can be pre-trained.")
        data, settings = self._data, self._settings
        checkpoints = tuple(sorted(settings.checkpoints))
        return tuple(
            job for game in self.games for job in data.slices(Task(game), settings.runs, checkpoints, settings.rows)
        )

    def held_out(self, method: Method) -> tuple[Job, ...]:
        data, held_out = self._data, self._settings.held_out
        if held_out is None:
            return ()
        if held_out.run in self._settings.runs:
            raise UserError(f"pretrain.held_out.run is {held_out.run}, which is trained on. Choose another run.")
        return tuple(
            data.slice(task, held_out.run, held_out.checkpoint, held_out.rows)
            for task in map(Task, self.games)
            if not data.has_one_recording(task) and data.runs(task, (held_out.run,))
        )
