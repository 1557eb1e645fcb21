"""`make install` runs this first, with whichever Python it was given, so it keeps to old syntax."""

import platform
import sys


def problem(python: str, system: str, machine: str, release: str) -> str:
    """Why the pinned versions have no wheels here, if they have none. `release` is macOS's."""
    if tuple(map(int, python.split(".")[:2])) < (3, 11):
        return "This is Python " + python + ". Name 3.11 or later, as in `make install PYTHON=python3.12`."
    if system == "Windows":
        return "The workflow needs a POSIX system. On Windows, use WSL."
    if system == "Darwin" and machine != "arm64":
        return "torch and ale-py have no wheels for Intel Macs. On Apple silicon, use a Python built for arm64."
    if system == "Darwin" and int(release.split(".")[0]) < 14:
        return "torch needs macOS 14 or later, and this is " + release + "."
    return ""


if __name__ == "__main__":
    sys.exit(problem(platform.python_version(), platform.system(), platform.machine(), platform.mac_ver()[0]) or 0)
