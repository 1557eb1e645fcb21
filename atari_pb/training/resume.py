"""Saving a training loop's state on a timer and on SIGTERM, and going on from it."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from atari_pb.errors import UserError
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.progress import log

FORMAT_VERSION = 1
State = tuple[dict[str, Tensor], dict[str, Any]]


def flatten(**parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}


@torch.no_grad()
def copy_into(live: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    for name, tensor in live.items():
        tensor.copy_(saved[name])


class Resume:
    """State is kept at `path`, which the workflow does not declare: it deletes a failed job's declared files.

    With no path nothing is kept. `settings` are stored with the state, and must be equal for it to be used.
    """

    def __init__(self, path: Path | None = None, settings: Any = None, every_minutes: float = 10.0) -> None:
        self._path, self._settings, self._interval = path, settings, every_minutes * 60
        self._saved_at = time.monotonic()
        self.stop_requested = False

    def __enter__(self) -> Self:
        """Inside the block, SIGTERM asks for a save instead of ending the process."""
        self._handler = None
        if self._path is not None and threading.current_thread() is threading.main_thread():
            self._handler = signal.signal(signal.SIGTERM, self._request_stop)
        return self

    def __exit__(self, *error: object) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGTERM, self._handler)

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        self.stop_requested = True

    def load(self) -> State | None:
        if self._path is None or not self._path.exists():
            return None
        tensors, header = load_tensors(self._path, "resume state", FORMAT_VERSION)
        if header["settings"] != self._settings:
            raise UserError(
                f"{self._path} was saved under other settings or data, so this job cannot go on from it. "
                "Move or delete it to start afresh."
            )
        log(f"going on from step {header['values']['step']:,}, saved in {self._path}")
        return tensors, header["values"]

    def timer_due(self) -> bool:
        return self._path is not None and time.monotonic() - self._saved_at > self._interval

    def save(self, state: State) -> None:
        assert self._path is not None
        self._remove_partial_saves()
        header = {"settings": self._settings, "values": state[1]}
        save_tensors(self._path, "resume state", FORMAT_VERSION, state[0], header)
        self._saved_at = time.monotonic()

    def stop(self, step: int) -> NoReturn:
        log(f"stopped at step {step:,}; run again to go on from {self._path}")
        sys.exit(128 + signal.SIGTERM)

    def save_if_due(self, step: int, state: Callable[[], State]) -> None:
        """Call between steps. Ends the process after the save, if that was asked for."""
        stopping = self.stop_requested
        if stopping or self.timer_due():
            self.save(state())
        if stopping:
            self.stop(step)

    def save_at_end(self, state: Callable[[], State]) -> None:
        """For a loop that more work follows: one that was long enough to be saved is not repeated."""
        if self._path is not None and self._path.exists():
            self.save(state())

    def discard(self) -> None:
        """Call once the result is safely written."""
        if self._path is not None and self._path.parent.exists():
            self._remove_partial_saves()
            self._path.unlink(missing_ok=True)
            if not any(self._path.parent.iterdir()):
                self._path.parent.rmdir()

    def _remove_partial_saves(self) -> None:
        # A job has its folder to itself, and hidden files in it are saves that a kill cut short.
        assert self._path is not None
        for leftover in self._path.parent.glob(".*"):
            leftover.unlink()
