"""Saving a training loop's state on a timer or a signal, and resuming from it."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from atari_pb.errors import Interrupted, UserError
from atari_pb.files import Header, read_tensor_header
from atari_pb.models.tensor_file import load_tensors, save_tensors
from atari_pb.progress import log
from atari_pb.specs.jobs import Spec
from atari_pb.training.devices import Hardware

FORMAT_VERSION = 2
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_GRACE_SECONDS, _UNWINDING_SECONDS = 5.0, 2.0
_CATCHING: list["Resume"] = []


class StepNotBegun(BaseException):
    """A signal arrived while a step was being prepared, so the trainer's state is still that of the previous step."""


def stop_if_asked() -> None:
    """Raise `StepNotBegun` after a stop signal. Call this in long loops that change no saved state."""
    if any(resume.stop_signal for resume in _CATCHING):
        raise StepNotBegun


class State(NamedTuple):
    tensors: dict[str, Tensor]
    values: Header
    """`step`, and whatever else the trainer keeps as JSON."""


def flatten(**parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}


@torch.no_grad()
def copy_into(live: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    for name, tensor in live.items():
        tensor.copy_(saved[name])


def _described(choices: Header) -> str:
    return ", ".join(f"{name} {value}" for name, value in choices.items()) or "no recorded GPU"


class Resume:
    """Saves and loads resume state at `path`, if given. The file is not a workflow output, so it survives a failed job.

    State is loaded only under the same `spec` and `inputs` (the headers of the encoder and the slices). `hardware`
    adopts the saved `channels_last` if no memory format has been chosen yet.
    """

    def __init__(
        self,
        path: Path | None = None,
        spec: Spec | None = None,
        inputs: Sequence[Header] = (),
        every_minutes: float = 10.0,
        hardware: Hardware | None = None,
    ) -> None:
        self._path, self._spec, self._inputs, self._interval = path, spec, inputs, every_minutes * 60
        self._saved_at = time.monotonic()
        self.stop_signal = 0
        self._overdue = self._saving = False
        self._choices = hardware.choices if hardware else dict
        if path and hardware and hardware.channels_last is None:
            with suppress(OSError, UserError):  # `load` reports the error
                hardware.channels_last = read_tensor_header(path).get("hardware", {}).get("channels_last")

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Inside the block, SIGTERM and Ctrl-C request a save. A step that outlasts the grace period is abandoned."""
        with ExitStack() as undo:
            if self._path is not None and threading.current_thread() is threading.main_thread():
                for number in _STOP_SIGNALS:
                    undo.callback(signal.signal, number, signal.signal(number, self._request_stop))
                signals, sender = map(undo.enter_context, socket.socketpair())
                sender.setblocking(False)
                undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
                (watcher := threading.Thread(target=self._watch, args=(signals, ended := threading.Event()))).start()
                undo.callback(watcher.join)
                undo.callback(sender.shutdown, socket.SHUT_WR)
                undo.callback(ended.set)
                _CATCHING.append(self)
                undo.callback(_CATCHING.remove, self)
            yield

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        self.stop_signal = number
        if self._overdue and not self._saving:
            self._give_up()
            raise Interrupted(number)

    def _watch(self, signals: socket.socket, ended: threading.Event) -> None:
        """Enforce the grace period from a thread: Python runs no handler in a backward pass, which may take minutes."""
        while (number := signals.recv(1)) and number[0] not in _STOP_SIGNALS:
            pass
        if not ended.wait(_GRACE_SECONDS):
            self._overdue = True
            signal.pthread_kill(threading.main_thread().ident or 0, number[0])
        while not ended.wait(_UNWINDING_SECONDS):
            if not self._saving:
                self._give_up()
                os._exit(128 + number[0])

    def _give_up(self) -> None:
        log(f"stopped inside a step; run again to resume from {self._path if self.exists() else 'the start'}")

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Protect the block from stop signals, however long it takes."""
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    def load(self) -> State | None:
        if self._path is None or not self._path.exists():
            return None
        tensors, header = load_tensors(self._path, "resume state", FORMAT_VERSION)
        if not self._is_ours(header):
            raise UserError(
                f"{self._path} was saved under other settings or data, so this job cannot resume from it. "
                "Move or delete it to start afresh."
            )
        log(f"resuming from step {header['values']['step']:,}, saved in {self._path}")
        if (before := header.get("hardware", {})) != (now := self._choices()):
            log(f"warning: the run had {_described(before)}, and resumes with {_described(now)}")
        return State(tensors, header["values"])

    def _is_ours(self, header: Header) -> bool:
        saved = header["settings"]
        # Format version 1 hashed slices differently, so skip the comparison for a slice that was regenerated since.
        same = [
            known == given["sha256"] or (header["format_version"] == 1 and "arrays_sha256" in given)
            for known, given in zip(saved["inputs"], self._inputs, strict=False)
        ]
        return same == [True] * len(self._inputs) and (self._spec is None or self._spec.made(saved["spec"]))

    def timer_due(self) -> bool:
        return self._path is not None and time.monotonic() - self._saved_at > self._interval

    def save(self, state: State) -> None:
        assert self._path is not None
        self._remove_partial_saves()
        spec = self._spec and self._spec.model_dump(mode="json")
        settings = {"spec": spec, "inputs": [header["sha256"] for header in self._inputs]}
        header: Header = {"settings": settings, "values": state.values}
        if choices := self._choices():
            header["hardware"] = choices
        save_tensors(self._path, "resume state", FORMAT_VERSION, state.tensors, header)
        self._saved_at = time.monotonic()

    def stop(self, step: int) -> NoReturn:
        log(f"stopped at step {step:,}; run again to resume from {self._path}")
        raise Interrupted(self.stop_signal or signal.SIGTERM)

    def save_if_due(self, step: int, save: Callable[[], None]) -> None:
        """Save on the timer or on a stop signal, and raise `Interrupted` after a signal. Call between steps."""
        if self.stop_signal or self.timer_due():
            with self.saving():
                save()
                self._saved_at = time.monotonic()
                if self.stop_signal:
                    self.stop(step)

    def exists(self) -> bool:
        return self._path is not None and self._path.exists()

    def discard(self) -> None:
        """Delete the resume state. Call this once the result is safely written."""
        if self._path is not None and self._path.parent.exists():
            self._remove_partial_saves()
            self._path.unlink(missing_ok=True)
            with suppress(OSError):  # the folder holds other files
                self._path.parent.rmdir()

    def _remove_partial_saves(self) -> None:
        # Each job has its own folder, so hidden files in it are saves that were interrupted.
        assert self._path is not None
        for leftover in self._path.parent.glob(".*"):
            if not leftover.name.startswith(".nfs"):  # NFS removes these itself
                leftover.unlink()
