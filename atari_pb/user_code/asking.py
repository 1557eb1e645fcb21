"""Calling a function that imports a user's code, in a process of its own. Planning then stays free of torch."""

import os
import pickle
import subprocess
import sys
from pkgutil import resolve_name
from typing import Any

import cloudpickle

from atari_pb.errors import UserError
from atari_pb.machine import FORK_CLIENT


def ask(function: str, subject: object, *arguments: object) -> Any:
    """What `module:function` returns for the `subject` and the other arguments."""
    child = subprocess.run(
        [*FORK_CLIENT, __name__],
        input=pickle.dumps((function, subject, *arguments)),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode or not child.stdout:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise UserError(f"{subject} cannot be loaded: {cause}")
    if isinstance(answer := pickle.loads(child.stdout), UserError):
        raise answer
    return answer


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # the user's code may print
        function, *arguments = pickle.load(os.fdopen(0, "rb"))
        try:
            cloudpickle.dump(resolve_name(function)(*arguments), answers)
        except UserError as error:
            cloudpickle.dump(UserError(str(error)), answers)
    os._exit(0)  # a thread that the user's code started would keep it alive
