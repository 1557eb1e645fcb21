import os
import subprocess
import sys

import pytest

from tests.support.studies import ROOT


def run_isolated(kind, setup, function, *arguments):
    """Call a test module's function in a new `net` or `mount` namespace, after the shell line `setup`."""
    unshare = ["unshare", "--map-root-user", f"--{kind}", "sh", "-c", f'{setup} && exec "$@"', "sh"]
    try:
        subprocess.run([*unshare, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this machine cannot run `{setup}` in a {kind} namespace")
    code = f"import sys; from {function.__module__} import {function.__name__} as f; f(*sys.argv[1:])"
    result = subprocess.run(
        [*unshare, sys.executable, "-c", code, *map(str, arguments)],
        cwd=ROOT,
        env={name: value for name, value in os.environ.items() if name != "ATARI_PB_FORK_SERVER"},  # it lives outside
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
