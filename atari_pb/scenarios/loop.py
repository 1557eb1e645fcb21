"""The one loop that drives every scenario."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from torch import nn

from atari_pb.progress import Progress
from atari_pb.scenarios.networks import Head
from atari_pb.specs.fields import Section
from atari_pb.training.metrics import Board, Metrics, require_finite
from atari_pb.training.resume import Resume, State

Curve = list[tuple[int, float]]


class Trainer(ABC):
    """Every draw follows from `seed` and a counter, so that there is no random state to save."""

    def __init__(self, settings: Section, steps: int, seed: int) -> None:
        self.settings, self.steps, self.seed = settings, steps, seed
        self.done = 0
        self.curve: Curve = []

    @abstractmethod
    def step(self) -> Metrics | None:
        """Go on a little, add that to `done`, and now and then return metrics to log."""

    @abstractmethod
    def state(self) -> State:
        """All that is needed to go on, besides `done` and `curve`."""

    @abstractmethod
    def restore(self, state: State) -> None: ...

    @abstractmethod
    def networks(self) -> tuple[nn.Module, Head]:
        """The backbone and the head that act."""

    def running(self) -> AbstractContextManager[object]:
        """Entered after any `restore`, around all steps: the place for environments and caches."""
        return nullcontext()


def state_of(trainer: Trainer) -> State:
    tensors, values = trainer.state()
    return State(tensors, {"step": trainer.done, "curve": trainer.curve, **values})


def train(trainer: Trainer, resume: Resume | None = None, board: Board | None = None) -> Curve:
    resume, board = resume or Resume(), board or Board()
    if saved := resume.load():
        trainer.done, trainer.curve = saved.values["step"], list(map(tuple, saved.values["curve"]))
        trainer.restore(saved)
    del saved
    progress, checked, latest = Progress("steps", trainer.steps, trainer.done), trainer.done, Metrics()
    with trainer.running(), resume.catching_signals():
        while trainer.done < trainer.steps:
            if metrics := trainer.step():
                require_finite(sum(metrics.values()), checked + 1, trainer.done, trainer.settings)
                board.write(trainer.done, metrics)
                checked, latest = trainer.done, latest | metrics
            progress.update(trainer.done, **latest)
            resume.save_if_due(trainer.done, lambda: state_of(trainer))
        resume.save_at_end(lambda: state_of(trainer))
    return trainer.curve
