"""Detecting this machine's GPUs and memory without importing torch."""

import os
import platform
import re
import resource
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

FORK_CLIENT = [sys.executable, "-IS", str(Path(__file__).with_name("scripts") / "forked.py")]
"""The start of a command that replaces `python -m`, and uses the fork server if there is one."""


def visible_gpus() -> list[str]:
    """NVIDIA GPUs, named as CUDA_VISIBLE_DEVICES takes them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    answer = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return answer.stdout.split() if answer.returncode == 0 else []


@cache
def gpu_memory_gb() -> float | None:
    """The memory of the smallest NVIDIA GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return min((int(line) * 2**20 / 1e9 for line in lines if line.isdecimal()), default=None)


def memory_gb() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9


def driver_cuda() -> str | None:
    """The newest version of CUDA that NVIDIA's driver can run."""
    if not shutil.which("nvidia-smi"):
        return None
    answer = subprocess.run(["nvidia-smi"], capture_output=True, text=True).stdout
    return found[1] if (found := re.search(r"CUDA Version\s*:\s*(\d+\.\d+)", answer)) else None


def has_apple_gpu() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def peak_memory_bytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
