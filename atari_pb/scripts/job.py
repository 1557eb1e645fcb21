"""What every script shares: its command line, and how it starts and ends."""

import argparse
import ctypes
import gc
import json
import os
import platform
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from atari_pb.errors import UserError, exit_on_user_error
from atari_pb.specs.jobs import Spec
from atari_pb.specs.site import Site
from atari_pb.study.gpus import claim_gpus
from atari_pb.study.jobs import side_path
from atari_pb.study.signatures import code_hash

SpecT = TypeVar("SpecT", bound=Spec)


@dataclass
class Invocation:
    """A job, whole: it reads no config file, so its command gives the same result whenever it is run."""

    output: Path
    site: Site
    settings: dict[str, Any]
    inputs: dict[str, list[Path]]
    extras: dict[str, Any]
    threads: int = 1
    device: str | None = None
    """Where the work was done. Scripts that set it have their cost recorded."""

    def spec(self, kind: type[SpecT]) -> SpecT:
        return kind.model_validate(self.settings)

    def side_path(self, folder: str) -> Path:
        return side_path(self.site, self.output, folder)

    @property
    def file(self) -> Path | None:
        """The user's objective, function or weights."""
        return Path(self.extras["file"]) if "file" in self.extras else None

    def unchanged_source(self, expected_hash: str) -> str:
        """The user's code. A job may wait for days, and must not put other code's result under this name."""
        assert self.file is not None
        if code_hash(self.file) != expected_hash:
            raise UserError(f"{self.file} has changed since the workflow started. Start the workflow again.")
        return self.file.read_text(errors="replace")


def _parse() -> tuple[Invocation, argparse.Namespace]:
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("--job", type=json.loads, required=True, help="the settings, as JSON")
    parser.add_argument("--input", nargs="+", action="append", default=[], metavar=("ROLE", "PATH"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpus", type=json.loads, help="this machine's GPUs to take a place on, as JSON")
    arguments = parser.parse_args()
    job = arguments.job
    inputs = {role: list(map(Path, paths)) for role, *paths in arguments.input}
    site = Site.model_validate(job["site"])
    return Invocation(arguments.output, site, job["spec"], inputs, job["extras"], arguments.threads), arguments


def _record_cost(job: Invocation, seconds: float) -> None:
    """Kept apart from the result, whose bytes then depend on its settings alone."""
    path = Path(f"{job.side_path('costs')}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"seconds": round(seconds, 1), "device": job.device, "threads": job.threads}), file=file)


def keep_freed_memory() -> None:
    """glibc hands each step's tensors back to the kernel, and faulting them in again takes a fifth of a CPU job."""
    if platform.libc_ver()[0] == "glibc":
        set_option, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        set_option(mmap_threshold, 32 << 20)  # the most that it allows
        set_option(trim_threshold, 512 << 20)


def run(main: Callable[[Invocation], None]) -> NoReturn:
    """Scripts import torch inside `main`, after the threads and the GPU are chosen here."""
    job, arguments = _parse()
    under_torchrun = "LOCAL_RANK" in os.environ
    if not under_torchrun:
        print(f"To run this job by hand, from {shlex.quote(str(Path.cwd()))}:", file=sys.stderr)
        print(shlex.join(sys.orig_argv), file=sys.stderr, flush=True)
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(max(1, arguments.threads // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    # Imports make many objects and no garbage. Collecting seldom, and skipping the teardown, saves a second or two.
    gc.set_threshold(200_000)
    keep_freed_memory()
    with exit_on_user_error():
        if arguments.gpus and not under_torchrun:
            places = claim_gpus(**arguments.gpus)
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(places)
        started = time.monotonic()
        try:
            main(job)
        finally:
            if job.device is not None:
                with suppress(OSError):  # on a full disk, the job's own error says more
                    _record_cost(job, time.monotonic() - started)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
