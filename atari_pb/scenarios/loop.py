"""The one loop that drives every scenario."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from torch import nn

from atari_pb.data.slice_file import SliceWriter
from atari_pb.errors import UserError
from atari_pb.progress import Progress
from atari_pb.scenarios.networks import Head
from atari_pb.specs.fields import Section
from atari_pb.training.frozen import FrozenEncoder
from atari_pb.training.metrics import Metrics, TensorBoardLog, require_finite
from atari_pb.training.resume import Resume, State, StepNotBegun

Curve = list[tuple[int, float]]
Step = Callable[[], Sequence[Metrics | None]]
T = TypeVar("T")


@contextmanager
def released(owner: T) -> Iterator[T]:
    """Drop the object's attributes after the block. Cycles and tracebacks would keep its caches and graphs on a GPU."""
    try:
        yield owner
    finally:
        vars(owner).clear()


class Trainer(ABC):
    """Every draw follows from `seed` and a counter, so that there is no random state to save."""

    def __init__(self, settings: Section, steps: int, seed: int) -> None:
        self.settings, self.steps, self.seed = settings, steps, seed
        self.done = 0
        self.curve: Curve = []
        self.encoder: FrozenEncoder | None = None
        """The owner of its backbone, if that never changes."""
        self.error: Exception | None = None
        """What ended it. Its companions go on."""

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

    @classmethod
    @contextmanager
    def stepping(cls, trainers: Sequence[Any]) -> Iterator[Step]:
        """Gives the function that steps these trainers, which are at the same step of the same settings."""
        with ExitStack() as stack:
            for trainer in trainers:
                stack.enter_context(trainer.running())
            yield lambda: [None if trainer.error else trainer._step_or_fail() for trainer in trainers]

    def _step_or_fail(self) -> Metrics | None:
        try:
            return self.step()
        except UserError as error:
            self.error = self.blamed(error)
            return None

    def blamed(self, error: UserError) -> UserError:
        """No rate or environment can be blamed for what a frozen backbone gives."""
        return (self.encoder and self.encoder.fault("training")) or error


class JointTrainer(Trainer):
    """One whose `stepping` does the work of all at once. Alone, it is a company of one."""

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.stepping([self]) as self._step:
            yield
        del self._step

    def step(self) -> Metrics | None:
        (metrics,) = self._step()
        if self.error:
            raise self.error
        return metrics


def state_of(trainer: Trainer) -> State:
    tensors, values = trainer.state()
    return State(tensors, {"step": trainer.done, "curve": trainer.curve, **values})


def train(trainer: Trainer, resume: Resume | None = None, tensorboard: TensorBoardLog | None = None) -> Curve:
    train_together([trainer], [resume or Resume()], [tensorboard or TensorBoardLog()])
    if trainer.error:
        raise trainer.error
    return trainer.curve


class _Run:
    """A trainer, and where its state and metrics go."""

    def __init__(self, trainer: Trainer, resume: Resume, board: TensorBoardLog) -> None:
        self.trainer, self.resume, self._board = trainer, resume, board
        try:
            if saved := resume.load():
                trainer.done, trainer.curve = saved.values["step"], list(map(tuple, saved.values["curve"]))
                trainer.restore(saved)
        except UserError as error:
            trainer.error = error
        self._checked = trainer.done

    def report(self, metrics: Metrics) -> None:
        trainer = self.trainer
        try:
            require_finite(sum(metrics.values()), self._checked + 1, trainer.done, trainer.settings)
        except UserError as error:
            trainer.error = trainer.blamed(error)
        else:
            self._board.write(trainer.done, metrics)
            self._checked = trainer.done


def train_together(trainers: Sequence[Trainer], resumes: Sequence[Resume], boards: Sequence[TensorBoardLog]) -> None:
    """Trainers with the same steps left go in step. Each has its own state, and all are saved at once.

    One that fails has its `error` set, and the others go on.
    """
    runs, timer = list(map(_Run, trainers, resumes, boards)), resumes[0]
    companies: dict[tuple[int, int], list[_Run]] = {}
    for run in runs:
        if not run.trainer.error and run.trainer.done < run.trainer.steps:
            companies.setdefault((run.trainer.done, run.trainer.steps), []).append(run)
    progress = Progress("steps", sum(each.steps for each in trainers), sum(each.done for each in trainers))
    latest, unsaved = Metrics(), list[_Run]()

    def save() -> None:
        for run in dict.fromkeys(unsaved):
            if not run.trainer.error:
                run.resume.save(state_of(run.trainer))

    for company in companies.values():
        unsaved += company
        # Filling caches and replaying episodes leaves nothing to save, so signals are caught only after that.
        with company[0].trainer.stepping([run.trainer for run in company]) as step, timer.catching_signals():
            while any(not run.trainer.error and run.trainer.done < run.trainer.steps for run in company):
                with suppress(StepNotBegun):
                    for run, metrics in zip(company, step(), strict=True):
                        if metrics and not run.trainer.error:
                            run.report(metrics)
                            latest |= metrics
                progress.update(sum(each.done for each in trainers), **latest)
                timer.save_if_due(done := max(run.trainer.done for run in company), save)
            # Play follows, and a training that was long enough to be saved should not be repeated.
            if any(run.resume.exists() for run in runs):
                with timer.saving():
                    save()
                unsaved.clear()
                timer.save_if_due(done, save)  # for a signal that came meanwhile
