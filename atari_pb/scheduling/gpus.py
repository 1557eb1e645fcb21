"""Assign this machine's GPUs to jobs."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from atari_pb.errors import UserError
from atari_pb.progress import log


def claim_gpus(gpus: Sequence[str], per_gpu: int, count: int) -> dict[str, FileLock]:
    """Lock a slot on each of `count` GPUs, least busy first. Keep the returned locks to hold the slots.

    Snakemake counts slots but does not say which is free. File locks do, and are released when a job is killed.
    """
    if count > len(gpus):
        raise UserError(f"jobs.gpus_per_pretraining is {count}, and this machine has {len(gpus)}.")
    folder, waited = Path(tempfile.gettempdir()) / f"atari-pb-gpus-{os.getuid()}", False
    while True:
        with FileLock(folder / "choosing"):
            free = {gpu: list(_free_slots(folder, gpu, per_gpu)) for gpu in gpus}
            emptiest = sorted((gpu for gpu in gpus if free[gpu]), key=lambda gpu: -len(free[gpu]))
            claimed = {gpu: free[gpu].pop() for gpu in emptiest[:count] if len(emptiest) >= count}
            for slot in chain(*free.values()):
                slot.release()
        if claimed:
            return claimed
        if not waited:
            log("waiting for a free GPU")
            waited = True
        time.sleep(0.5)


def _free_slots(folder: Path, gpu: str, per_gpu: int) -> Iterator[FileLock]:
    for number in range(per_gpu):
        with suppress(Timeout):
            slot = FileLock(folder / f"{gpu.replace('/', '_')}-{number}", thread_local=False)
            slot.acquire(blocking=False)
            yield slot
