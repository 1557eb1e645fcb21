"""The entry point of every job: `python -m atari_pb.scripts SCRIPT OUTPUT --job JSON`."""

import ctypes
import gc
import os
import platform
import resource
import shlex
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from atari_pb.errors import exit_on_user_error
from atari_pb.scheduling.gpus import claim_gpus
from atari_pb.scheduling.job_logs import hold_log
from atari_pb.scripts.job import parse_job, record_cost


def keep_freed_memory() -> None:
    """Stop glibc returning freed tensors to the kernel: faulting them in again takes a fifth of a CPU job."""
    if platform.libc_ver()[0] == "glibc":
        set_option, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        set_option(mmap_threshold, 32 << 20)  # the largest value that glibc allows
        set_option(trim_threshold, 512 << 20)


def prepare_process(threads: int) -> None:
    """Set the process's threads and limits. This must run before the script imports torch."""
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(max(1, threads // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    if "torch" in sys.modules:  # from the fork server
        sys.modules["torch"].set_num_threads(threads)
    # Imports make many objects and no garbage. Collecting seldom, and skipping the teardown, saves a second or two.
    gc.set_threshold(200_000)
    keep_freed_memory()
    # Each open slice holds a file descriptor, and the paper's 1,000 slices approach the usual limit of 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240) if hard > 0 else 10_240), hard))


if __name__ == "__main__":
    job, arguments = parse_job(sys.argv[1:])
    under_torchrun = "LOCAL_RANK" in os.environ
    if not under_torchrun:
        print(f"To run this job by hand, from {shlex.quote(str(Path.cwd()))}:", file=sys.stderr)
        print(shlex.join(sys.orig_argv), file=sys.stderr, flush=True)
        hold_log()
    prepare_process(job.threads)
    with exit_on_user_error():
        if arguments.gpus and not under_torchrun:
            places = claim_gpus(**arguments.gpus)
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(places)
        started = time.monotonic()
        try:
            import_module(f"atari_pb.scripts.{arguments.script}").main(job)
        finally:
            if job.device is not None:
                with suppress(OSError):  # on a full disk, the job's own error says more
                    record_cost(job, time.monotonic() - started)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
