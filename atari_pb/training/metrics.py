"""Averaging a loop's metrics on the device, and sending them to TensorBoard."""

import math
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

from atari_pb.errors import UserError

Metrics = dict[str, float]


class Averages:
    """Running means of metrics, reset on each read. Only reading synchronises with the device."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}
        self._weights: dict[str, float] = {}

    def add(self, metrics: Mapping[str, Tensor], weight: float = 1.0) -> None:
        for name, value in metrics.items():
            self._sums[name] = self._sums.get(name, 0.0) + value.detach().float().mean() * weight
            self._weights[name] = self._weights.get(name, 0.0) + weight

    def read(self) -> dict[str, float]:
        means = {name: total.item() / self._weights[name] for name, total in self._sums.items()}
        self._sums, self._weights = {}, {}
        return means


def require_finite(loss: float, first_step: int, last_step: int, settings: object) -> None:
    if not math.isfinite(loss):
        where = f"at step {last_step:,}" if first_step >= last_step else f"in steps {first_step:,} to {last_step:,}"
        raise UserError(f"The loss became {loss} {where}. Try a lower lr, or clipping. The settings were: {settings}")


class TensorBoardLog:
    """Scalars for TensorBoard, written in TensorBoard's record format. With no folder, nothing is written."""

    def __init__(self, folder: Path | None = None) -> None:
        self._path = None if folder is None else folder / f"events.out.tfevents.{time.time_ns()}"

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._path is None:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()])
        with self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
