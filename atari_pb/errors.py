"""Errors that the user can fix, and how commands report them."""

import difflib
import errno
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in the input or the settings. The message names the cause and the fix."""


class Interrupted(BaseException):
    """Raised after a training loop has saved its state in response to a signal."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def unknown_name(kind: str, name: object, known: Iterable[str]) -> UserError:
    """Return an error for an unknown name, which suggests the closest known name."""
    by_lower = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    choices = list(by_lower.values())
    listed = ", ".join(choices) if len(choices) <= 20 else f"{', '.join(choices[:5])} and {len(choices) - 5} more"
    hint = f"Did you mean '{by_lower[nearest[0]]}'?" if nearest else f"Choose from: {listed}."
    return UserError(f"Unknown {kind} {str(name)!r}. {hint}")


@contextmanager
def os_errors_explained() -> Iterator[None]:
    """Turn file-system errors, such as a full disk, into `UserError`s."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(f"the disk is full at {error.filename}. Free some space and run again.") from None
        if error.filename is None:
            raise
        raise UserError(f"{error.filename}: {error.strerror}") from None


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit on a `UserError` with one line and status 1, and on an interruption with status 128 + the signal."""
    try:
        with os_errors_explained():
            yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except Interrupted as stop:
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
