"""Read a job's state from its log: whether it is running, its progress, and why it failed."""

import os
import re
import socket
import stat
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal

from filelock import lock_descriptor

DONE = "done"
"""The last line of a job's log, if it succeeded."""
_MOST_SHOWN, _TAIL_BYTES = 10, 1 << 16
_HELD_ON = "This log is locked while the job runs, on "
_STARTING_SECONDS, _SILENT_SECONDS = 30, 600


@dataclass(frozen=True)
class Attempt:
    state: Literal["done", "running", "stopped", "failed"]
    detail: str = ""
    """The latest progress line, or the cause of the failure."""


def hold_log() -> None:
    """Lock the log until the process ends, so that a killed job can be told from a silent one."""
    with suppress(OSError):  # some cluster file systems have no locks
        if stat.S_ISREG(os.fstat(sys.stderr.fileno()).st_mode) and lock_descriptor(sys.stderr.fileno(), blocking=False):
            print(f"{_HELD_ON}{socket.gethostname()}", file=sys.stderr, flush=True)


def share_log(log: Path, others: Iterable[Path]) -> None:
    """Link the logs of a group's other runs to the job's `log`, if that file exists."""
    for other in others:
        if other != log and log.exists() and not log.is_symlink():
            with suppress(OSError):  # without its link, a run only shows as waiting
                other.parent.mkdir(parents=True, exist_ok=True)
                other.unlink(missing_ok=True)
                other.symlink_to(os.path.relpath(log, other.parent))


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return "\n" + file.read().decode(errors="replace").rstrip()


def _ending(tail: str) -> Attempt | None:
    if tail.endswith(f"\n{DONE}"):
        return Attempt("done")
    _, marked, message = tail.rpartition("\nerror: ")
    last = tail.rpartition("\n")[2]
    if marked:  # a launcher may add lines of its own
        lines = takewhile(lambda line: not line.startswith(("Traceback", "[", "E0", "W0")), message.splitlines())
        return Attempt("failed", "\n".join(lines))
    if "run again" in last:
        return Attempt("stopped", last)
    # The exception is the first unindented line after the last frame. Later progress means the job continued.
    _, framed, after = tail.rpartition('\n  File "')
    exception = re.search(r"^\S.*", after.partition("\n")[2], re.MULTILINE)
    return Attempt("failed", exception[0][:500]) if framed and exception and not re.match(r"\[\d\d:", last) else None


def _is_alive(log: Path) -> bool:
    """Whether the job is running. Other machines' locks may be invisible, so a recent write counts too."""
    with log.open(errors="replace") as file:
        with suppress(OSError):
            if not lock_descriptor(file.fileno(), blocking=False):
                return True
        start = list(islice(file, 3))
    if f"{_HELD_ON}{socket.gethostname()}\n" in start:
        return False
    return time.time() - log.stat().st_mtime < (_SILENT_SECONDS if start else _STARTING_SECONDS)


def attempt(log: Path, over: bool = False) -> Attempt:
    """Return the state of a job's last attempt. `over` means that its workflow has ended."""
    if ending := _ending(tail := _tail(log)):
        return ending
    if over or not _is_alive(log):
        return Attempt("failed", "it ended without a message, as when it is killed or runs out of memory or time")
    return Attempt("running", ["starting", *re.findall(r"^\[[\d:]+\] (.*)", tail, re.MULTILINE)][-1])


def failures(results: Path, since: float) -> dict[Path, str]:
    """Return the cause of failure in each log written after the time `since`."""
    logs = sorted(
        log for log in (results / "logs").rglob("*.log") if not log.is_symlink() and log.stat().st_mtime >= since
    )
    return {log: found.detail for log in logs if (found := attempt(log, over=True)).state != "done"}


def listed(failed: dict[Path, str]) -> str:
    """Format failures, with one entry for all the jobs that share a cause."""
    by_cause: dict[str, list[Path]] = {}
    for log, cause in failed.items():
        by_cause.setdefault(cause, []).append(log)
    lines = [
        f"{cause}\n    see {logs[0]}" + (f" and {len(logs) - 1:,} more" if len(logs) > 1 else "")
        for cause, logs in list(by_cause.items())[:_MOST_SHOWN]
    ]
    if len(by_cause) > _MOST_SHOWN:
        lines.append(f"{len(by_cause) - _MOST_SHOWN:,} more causes are in the logs.")
    return "\n".join(lines)
