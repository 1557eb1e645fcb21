"""The one pre-training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from atari_pb.data.slice_file import Slice
from atari_pb.progress import Progress, log
from atari_pb.training.learner import Learner
from atari_pb.training.metrics import Board, require_finite
from atari_pb.training.monitor import Monitor
from atari_pb.training.optimiser import learning_rate
from atari_pb.training.prefetch import prefetched
from atari_pb.training.resume import Resume, copy_into

History = list[dict[str, Any]]
"""The monitor's metrics, each with its step and epoch."""


def pretrain(
    learner: Learner,
    held_out: Sequence[Slice] = (),
    *,
    checks: int = 1,
    keep: Mapping[float, Callable[[History], None]] | None = None,
    resume: Resume | None = None,
    board: Board | None = None,
) -> History:
    """Train to the end, with `checks` evenly spaced measurements. `keep` says what to call after which epoch."""
    resume, board = resume or Resume(), board or Board()
    processes, device, settings = learner.processes, learner.hardware.device, learner.spec.training
    leading = processes.rank == 0
    first = 0
    history: History = []
    if saved := resume.load():
        copy_into(learner.state(), saved[0])
        first, history = saved[1]["step"], saved[1]["history"]
    monitor = Monitor(learner, held_out)
    checked = {math.ceil(learner.steps * number / checks) for number in range(1, checks + 1)}
    # Reading the metrics makes the host wait for a GPU, and agreeing on a save makes processes wait for each other.
    read_every = 1 if device.type == "cpu" else 20
    board_every = max(1, min(100, learner.steps // 20 // read_every * read_every))
    progress = Progress("steps", learner.steps, first)
    if leading:
        log(f"{len(learner.sampler):,} windows, {learner.steps:,} steps, in {processes.count} processes on {device}")

    read_at = first
    with resume:
        for step, pieces in prefetched(learner.read, range(first, learner.steps), learner.hardware):
            learner.step(step, pieces)
            done = step + 1
            keepers = [save for epoch, save in (keep or {}).items() if learner.steps_in(epoch) == done]
            if done % read_every and done not in checked and not keepers:
                continue
            metrics = {name: processes.mean(value, device) for name, value in learner.metrics.read().items()}
            require_finite(metrics["loss"], read_at + 1, done, learner.spec.model_dump_json())
            read_at = done
            if leading:
                progress.update(done, **metrics)
                if done % board_every == 0:
                    board.write(done, metrics | {"lr": learning_rate(settings, step / learner.scheduled_steps)})
                if done in checked or keepers:
                    measured = monitor.measure(done / learner.scheduled_steps)
                    board.write(done, measured)
                    log(f"step {done:,}: " + ", ".join(f"{name} {value:.4g}" for name, value in measured.items()))
                    epoch = done * settings.batch_size / len(learner.sampler)
                    history.append({"step": done, "epoch": epoch, **measured})
                for save in keepers:
                    save(history)
            stopping = processes.mean(float(resume.stop_requested), device) > 0
            if leading and (stopping or resume.timer_due()):
                resume.save((learner.state(), {"step": done, "history": history}))
            if stopping:
                processes.mean(0.0, device)  # none may leave before the save is whole
                resume.stop(done)
    return history
