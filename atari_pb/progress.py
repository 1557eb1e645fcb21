"""Progress lines that read well in a log file."""

import sys
import time
from datetime import timedelta


def log(message: str) -> None:
    print(f"[{time.strftime('%H:%M:%S')}] {message}", file=sys.stderr, flush=True)


class Progress:
    """Prints how far a long loop has come, at most once every `interval` seconds."""

    def __init__(self, what: str, total: int, done: int = 0, interval: float = 10.0) -> None:
        self._what, self._total, self._first, self._interval = what, total, done, interval
        self._started = self._printed = time.monotonic()
        self._is_new = True

    def update(self, done: int, **metrics: float) -> None:
        now = time.monotonic()
        if self._is_new and done < self._total:  # leave the first step out of the speed: it may fill a cache
            self._is_new, self._first, self._started = False, done, now
        if done < self._total and now - self._printed < self._interval:
            return
        self._printed = now
        rate = (done - self._first) / max(now - self._started, 1e-9)
        left = timedelta(seconds=round((self._total - done) / rate)) if rate else "?"
        details = "".join(
            f", {name} {value:{',' if isinstance(value, int) else '.4g'}}" for name, value in metrics.items()
        )
        log(f"{self._what} {done:,}/{self._total:,} ({rate:.1f}/s, {left} left){details}")
