"""Pre-training: from a spec and slices (files of consecutive transitions) to an encoder."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.behaviour import save_network
from atari_pb.models.encoder_file import Encoder
from atari_pb.progress import Progress, log
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.training.guards import NO_GRADIENT, guard
from atari_pb.training.learner import Learner
from atari_pb.training.metrics import Metrics, TensorBoardLog, require_finite
from atari_pb.training.monitor import Monitor
from atari_pb.training.optimiser import learning_rate
from atari_pb.training.prefetch import prefetched
from atari_pb.training.processes import Processes
from atari_pb.training.resume import Resume, State, copy_into
from atari_pb.training.workspace import Workspace
from atari_pb.user_code.loading import neighbours_importable

History = list[Metrics]
"""The monitor's metrics, each with its step and epoch."""


def train(
    learner: Learner,
    held_out: Sequence[Slice] = (),
    *,
    checks: int = 1,
    keep: Mapping[float, Callable[[History], None]] | None = None,
    resume: Resume | None = None,
    tensorboard: TensorBoardLog | None = None,
) -> History:
    """Train to the end, with `checks` evenly spaced measurements. `keep[epoch]` is called after that epoch."""
    resume, tensorboard = resume or Resume(), tensorboard or TensorBoardLog()
    processes, device, settings = learner.processes, learner.hardware.device, learner.spec.training
    leading = processes.rank == 0
    first = 0
    history: History = []
    if saved := resume.load():
        copy_into(learner.state(), saved.tensors)
        first, history = saved.values["step"], saved.values["history"]
    monitor = Monitor(learner, held_out)
    checked = {math.ceil(learner.steps * number / checks) for number in range(1, checks + 1)}
    # On a GPU, read metrics and agree on saves only every 20 steps, since both synchronise.
    read_every = 1 if device.type == "cpu" else 20
    board_every = max(1, min(100, learner.steps // 20 // read_every * read_every))
    progress = Progress("steps", learner.steps, first)
    if leading:
        log(f"{len(learner.sampler):,} windows, {learner.steps:,} steps, in {processes.count} processes on {device}")

    read_at = first
    with resume.catching_signals():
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
                    tensorboard.write(done, metrics | {"lr": learning_rate(settings, step / learner.scheduled_steps)})
                if done in checked or keepers:
                    measured = monitor.measure(done / learner.scheduled_steps)
                    tensorboard.write(done, measured)
                    log(f"step {done:,}: " + ", ".join(f"{name} {value:.4g}" for name, value in measured.items()))
                    epoch = done * settings.batch_size / len(learner.sampler)
                    history.append({"step": done, "epoch": epoch, **measured})
                for save in keepers:
                    save(history)
            stopping = processes.mean(float(resume.stop_signal), device) > 0
            with resume.saving():
                if leading and (stopping or resume.timer_due()):
                    resume.save(State(learner.state(), {"step": done, "history": history}))
                if stopping:
                    processes.mean(0.0, device)  # a barrier: no process exits before the save is complete
                    resume.stop(done)
    return history


@dataclass
class Pretrained:
    spec: EncoderSpec
    backbone: nn.Module
    recipe: Header
    details: Header

    def save(self, path: Path, **details: object) -> None:
        save_network(
            path, self.backbone, self.recipe, settings=self.spec.model_dump(mode="json"), **self.details, **details
        )


def pretrain(
    spec: EncoderSpec,
    slices: Sequence[Slice],
    workspace: Workspace,
    *,
    held_out: Sequence[Slice] = (),
    file: Path | None = None,
    start: Encoder | None = None,
    checks: int = 1,
    keep: Mapping[float, Callable[[Pretrained], None]] | None = None,
    processes: Processes | None = None,
) -> Pretrained:
    """Pre-train an encoder. `file` defines a user's objective, and `start` is a user's backbone.

    `keep` maps epochs to callbacks, which receive the encoder as it is after that epoch.
    """
    network = start.network if start else None
    resume = workspace.resume(spec, [*([start.header] if start else []), *(piece.header for piece in slices)])
    with torch.random.fork_rng(devices=[]), neighbours_importable(file):
        learner = Learner(spec, slices, workspace.hardware, processes, file, network)
        guard(learner, slices, file, network, learner.processes.count)
        if learner.micro_batch != workspace.compute.micro_batch:
            log("the backbone has BatchNorm, which needs the batch whole, so compute.micro_batch does not apply")
        built_in = {"backbone": spec.model.backbone, "observations": learner.task.observations.model_dump()}
        summaries = [piece.summary() for piece in slices]
        layouts = {summary["game"]: summary["layout"] for summary in summaries if "layout" in summary}

        def result(history: History, epoch: float | None = spec.training.stop_epoch) -> Pretrained:
            if not learner.optimiser.has_moved(learner.objective.backbone):
                raise UserError(f"{spec.objective.rpartition(':')[2]} {NO_GRADIENT}")
            stopped = spec.model_copy(update={"training": spec.training.model_copy(update={"stop_epoch": epoch})})
            details = {"history": history, "slices": summaries, "layouts": layouts, **workspace.hardware.describe()}
            details["held_out"] = [piece.summary() for piece in held_out]
            return Pretrained(stopped, learner.objective.backbone, start.header if start else built_in, details)

        def keep_epoch(epoch: float, history: History) -> None:
            (keep or {})[epoch](result(history, epoch))

        keepers = {epoch: partial(keep_epoch, epoch) for epoch in keep or ()}
        return result(
            train(learner, held_out, checks=checks, keep=keepers, resume=resume, tensorboard=workspace.tensorboard)
        )
