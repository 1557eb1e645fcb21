"""Which jobs failed, and why, from their logs."""

import os
from itertools import takewhile
from pathlib import Path

DONE = "done"
"""The last line of a job's log, if it succeeded."""
_MOST_SHOWN, _TAIL_BYTES = 10, 4096


def _cause(log: Path) -> str | None:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = "\n" + file.read().decode(errors="replace").rstrip()
    if text.endswith(DONE):
        return None
    _, marked, message = text.rpartition("\nerror: ")
    last = text.rpartition("\n")[2]
    if marked:  # a launcher may add lines of its own
        return "\n".join(
            [*takewhile(lambda line: not line.startswith(("Traceback", "[", "E0", "W0")), message.splitlines())]
        )
    return (
        last
        if "Traceback" in text or "run again" in last
        else "it ended without a message, as when memory or time runs out"
    )


def failures(results: Path, since: float) -> dict[Path, str]:
    """The cause in each log that was written since that time."""
    logs = sorted(log for log in (results / "logs").rglob("*.log") if log.stat().st_mtime >= since)
    return {log: cause for log in logs if (cause := _cause(log))}


def listed(failed: dict[Path, str]) -> str:
    """Jobs that failed for the same cause share a line."""
    by_cause: dict[str, list[Path]] = {}
    for log, cause in failed.items():
        by_cause.setdefault(cause, []).append(log)
    lines = [
        f"{cause}\n    see {logs[0]}" + f" and {len(logs) - 1:,} more" * (len(logs) > 1)
        for cause, logs in list(by_cause.items())[:_MOST_SHOWN]
    ]
    return "\n".join(
        lines + [f"{len(by_cause) - _MOST_SHOWN:,} more causes are in the logs."] * (len(by_cause) > _MOST_SHOWN)
    )
