"""The training loop that all scenarios share."""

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
    """Clear the object's attributes on exit, so that cycles and tracebacks cannot keep its GPU memory allocated."""
    try:
        yield owner
    finally:
        vars(owner).clear()


class Trainer(ABC):
    """The training of one run. Random draws depend only on `seed` and a counter, so no random state is saved."""

    def __init__(self, settings: Section, steps: int, seed: int) -> None:
        self.settings, self.steps, self.seed = settings, steps, seed
        self.done = 0
        self.curve: Curve = []
        self.encoder: FrozenEncoder | None = None
        """The wrapper of the backbone, if the backbone is frozen."""
        self.error: Exception | None = None
        """The error that ended this run. The other runs of its group continue."""

    @abstractmethod
    def step(self) -> Metrics | None:
        """Train for one or more steps, add them to `done`, and return any metrics that are due to be logged."""

    @abstractmethod
    def state(self) -> State:
        """Return everything needed to resume, apart from `done` and `curve`."""

    @abstractmethod
    def restore(self, state: State) -> None: ...

    @abstractmethod
    def networks(self) -> tuple[nn.Module, Head]:
        """Return the policy's backbone and head."""

    def experience(self) -> SliceWriter | None:
        """Return the transitions collected in training, or None if the trainer keeps only some or none."""
        return None

    def running(self) -> AbstractContextManager[object]:
        """Return the context that holds environments and caches during training. Enter it after `restore`."""
        return nullcontext()

    @classmethod
    @contextmanager
    def stepping(cls, trainers: Sequence[Any]) -> Iterator[Step]:
        """Yield a function that steps all these trainers, which must have the same settings and step count."""
        with ExitStack() as stack:
            for trainer in trainers:
                stack.enter_context(trainer.running())
            yield lambda: [None if trainer.error else trainer._step_or_fail() for trainer in trainers]

    def _step_or_fail(self) -> Metrics | None:
        try:
            return self.step()
        except UserError as error:
            self.error = self.root_cause(error)
            return None

    def root_cause(self, error: UserError) -> UserError:
        """Return the frozen backbone's error if its features were not finite, and otherwise `error`."""
        return (self.encoder and self.encoder.fault("training")) or error


class JointTrainer(Trainer):
    """A trainer whose `stepping` trains a group of runs at once. A single run is a group of one."""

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
    """A trainer with its resume state and its TensorBoard log."""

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
            trainer.error = trainer.root_cause(error)
        else:
            self._board.write(trainer.done, metrics)
            self._checked = trainer.done


def train_together(trainers: Sequence[Trainer], resumes: Sequence[Resume], boards: Sequence[TensorBoardLog]) -> None:
    """Train runs in groups by step, and save all their states at once. A failure sets only that trainer's `error`."""
    runs, timer = list(map(_Run, trainers, resumes, boards)), resumes[0]
    groups: dict[tuple[int, int], list[_Run]] = {}
    for run in runs:
        if not run.trainer.error and run.trainer.done < run.trainer.steps:
            groups.setdefault((run.trainer.done, run.trainer.steps), []).append(run)
    progress = Progress("steps", sum(each.steps for each in trainers), sum(each.done for each in trainers))
    latest, unsaved = Metrics(), list[_Run]()

    def save() -> None:
        for run in dict.fromkeys(unsaved):
            if not run.trainer.error:
                run.resume.save(state_of(run.trainer))

    for group in groups.values():
        unsaved += group
        # Filling caches and replaying episodes leaves nothing to save, so signals are caught only after that.
        with group[0].trainer.stepping([run.trainer for run in group]) as step, timer.catching_signals():
            while any(not run.trainer.error and run.trainer.done < run.trainer.steps for run in group):
                with suppress(StepNotBegun):
                    for run, metrics in zip(group, step(), strict=True):
                        if metrics and not run.trainer.error:
                            run.report(metrics)
                            latest |= metrics
                progress.update(sum(each.done for each in trainers), **latest)
                timer.save_if_due(done := max(run.trainer.done for run in group), save)
            # Evaluation comes next. If a run has been saved before, save again, so that no training is repeated.
            if any(run.resume.exists() for run in runs):
                with timer.saving():
                    save()
                unsaved.clear()
                timer.save_if_due(done, save)  # handles a signal that arrived during the save
