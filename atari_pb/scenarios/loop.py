"""The one loop that drives every scenario."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from torch import nn

from atari_pb.data.slice_file import SliceWriter
from atari_pb.progress import Progress
from atari_pb.scenarios.networks import Head
from atari_pb.specs.fields import Section
from atari_pb.training.metrics import Metrics, TensorBoardLog, require_finite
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

    def experience(self) -> SliceWriter | None:
        """What it met while it learnt, if it keeps all of that."""
        return None

    def running(self) -> AbstractContextManager[object]:
        """A context that is entered after any `restore`, around all steps: the place for environments and caches."""
        return nullcontext()


def state_of(trainer: Trainer) -> State:
    tensors, values = trainer.state()
    return State(tensors, {"step": trainer.done, "curve": trainer.curve, **values})


def train(trainer: Trainer, resume: Resume | None = None, tensorboard: TensorBoardLog | None = None) -> Curve:
    train_together([trainer], [resume or Resume()], [tensorboard or TensorBoardLog()])
    return trainer.curve


def _restore(trainer: Trainer, resume: Resume) -> None:
    if saved := resume.load():
        trainer.done, trainer.curve = saved.values["step"], list(map(tuple, saved.values["curve"]))
        trainer.restore(saved)


def train_together(trainers: Sequence[Trainer], resumes: Sequence[Resume], boards: Sequence[TensorBoardLog]) -> None:
    """Train side by side: whichever is furthest behind steps next. Each has its own state; all are saved at once."""

    def saving_the_others() -> State:
        for trainer, resume in zip(trainers[1:], resumes[1:], strict=True):
            resume.save(state_of(trainer))
        return state_of(trainers[0])

    for trainer, resume in zip(trainers, resumes, strict=True):
        _restore(trainer, resume)
    checked, latest = [trainer.done for trainer in trainers], Metrics()
    progress = Progress("steps", sum(trainer.steps for trainer in trainers), sum(checked))
    with ExitStack() as stack:
        for trainer in trainers:
            stack.enter_context(trainer.running())
        stack.enter_context(resumes[0].catching_signals())
        while left := [(each.done, number) for number, each in enumerate(trainers) if each.done < each.steps]:
            trainer = trainers[number := min(left)[1]]
            if metrics := trainer.step():
                require_finite(sum(metrics.values()), checked[number] + 1, trainer.done, trainer.settings)
                boards[number].write(trainer.done, metrics)
                checked[number], latest = trainer.done, latest | metrics
            progress.update(sum(each.done for each in trainers), **latest)
            resumes[0].save_if_due(trainer.done, saving_the_others)
        resumes[0].save_at_end(saving_the_others)
