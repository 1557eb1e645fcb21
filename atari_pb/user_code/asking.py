"""Calling a function that imports a user's code in a separate process, so that planning never imports torch."""

import itertools
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import cloudpickle

from atari_pb.errors import UserError
from atari_pb.forking import start_fork_server
from atari_pb.machine import FORK_CLIENT
from atari_pb.user_code.environments import register, registered
from atari_pb.user_code.hashing import is_local
from atari_pb.user_code.loading import IN_MEMORY

_ASKED, _SERVER, _BEFORE_A_SERVER = itertools.count(), dict[str, str](), 2


@contextmanager
def errors_explained(file: Path | None) -> Iterator[None]:
    """Turn an exception from the code of a user's file into one line, which says where it was raised."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_local(Path(frame.filename))]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        subject = "Your code" if file in IN_MEMORY else file
        raise UserError(f"{subject} cannot be run: {type(error).__name__}: {error}{where}") from error


def _called(function: str, file: Path | None, *arguments: object) -> Any:
    with errors_explained(file):
        return resolve_name(function)(file, *arguments)


def ask(function: str, file: Path | None, *arguments: object) -> Any:
    """Call `module:function` with a user's file and the arguments, in a child process unless the code is in memory."""
    if file in IN_MEMORY:
        return _called(function, file, *arguments)
    if next(_ASKED) == _BEFORE_A_SERVER and "ATARI_PB_FORK_SERVER" not in os.environ:
        start_fork_server(_SERVER)
    child = subprocess.run(
        [*FORK_CLIENT, __name__],
        input=pickle.dumps((registered(), function, file, *arguments)),
        capture_output=True,
        env=_SERVER | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode or not child.stdout:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise UserError(f"{file or 'Your code'} cannot be run: {cause}")
    if isinstance(answer := pickle.loads(child.stdout), UserError):
        raise answer
    return answer


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # the user's code may print
        try:
            environments, *call = pickle.load(os.fdopen(0, "rb"))
            register(environments)
            cloudpickle.dump(_called(*call), answers)
        except UserError as error:
            cloudpickle.dump(UserError(str(error)), answers)
    os._exit(0)  # otherwise a thread started by the user's code could keep this process alive
