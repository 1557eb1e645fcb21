"""Finding this machine's GPUs without torch, and sharing them out among jobs."""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from atari_pb.errors import UserError
from atari_pb.progress import log


def visible_gpus() -> list[str]:
    """NVIDIA GPUs, named as CUDA_VISIBLE_DEVICES takes them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in listed.split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    answer = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return answer.stdout.split() if answer.returncode == 0 else []


def driver_cuda() -> str | None:
    """The newest version of CUDA that NVIDIA's driver can run."""
    if not shutil.which("nvidia-smi"):
        return None
    answer = subprocess.run(["nvidia-smi"], capture_output=True, text=True).stdout
    return found[1] if (found := re.search(r"CUDA Version\s*:\s*(\d+\.\d+)", answer)) else None


def has_apple_gpu() -> bool:
    return platform.system() == "Darwin" and platform.machine() == "arm64"


def claim_gpus(gpus: Sequence[str], per_gpu: int, count: int) -> dict[str, IO[str]]:
    """Take a place on `count` different GPUs, the emptiest first. A place is held while its file stays open.

    Snakemake counts places but does not say which is free. Locks do, and a killed job's are released at once.
    """
    if count > len(gpus):
        raise UserError(f"jobs.gpus_per_pretraining is {count}, and this machine has {len(gpus)}.")
    folder = Path(tempfile.gettempdir()) / f"atari-pb-gpus-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    waited = False
    while True:
        claimed: dict[str, IO[str]] = {}
        with (folder / "choosing").open("w") as choosing:
            fcntl.flock(choosing, fcntl.LOCK_EX)
            free = {gpu: _free_places(folder, gpu, per_gpu) for gpu in gpus}
            emptiest = sorted((gpu for gpu in gpus if free[gpu]), key=lambda gpu: -len(free[gpu]))
            if len(emptiest) >= count:
                claimed = {gpu: free[gpu].pop() for gpu in emptiest[:count]}
            for places in free.values():
                for place in places:
                    place.close()
        if claimed:
            return claimed
        if not waited:
            log("waiting for a free GPU")
            waited = True
        time.sleep(0.5)


def _free_places(folder: Path, gpu: str, per_gpu: int) -> list[IO[str]]:
    places: list[IO[str]] = []
    for number in range(per_gpu):
        place = (folder / f"{gpu.replace('/', '_')}-{number}").open("w")
        try:
            fcntl.flock(place, fcntl.LOCK_EX | fcntl.LOCK_NB)
            places.append(place)
        except BlockingIOError:
            place.close()
    return places
