"""Running Snakemake in a child process to build the files of an API call."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from atari_pb.config.loading import shipped_workflow
from atari_pb.cost.plan import estimate
from atari_pb.errors import UserError
from atari_pb.progress import log
from atari_pb.scheduling.job_logs import attempt, failures, listed
from atari_pb.scheduling.status import note_call
from atari_pb.study.jobs import Job, log_path, unfinished
from atari_pb.study.study import Study
from atari_pb.user_code.behaviour import SEEN
from atari_pb.user_code.hashing import is_local
from atari_pb.wording import counted, duration

_SECONDS_BETWEEN_LINES = 5
_ESTIMATE_WEIGHT = 0.2  # the initial time estimate is weighted like this fraction of the total work
# Restore the Ctrl-C handler, because a process started in the background and all its children ignore Ctrl-C.
_SNAKEMAKE = """import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("snakemake", run_name="__main__")"""
# The watchdog's stdin closes when the caller is interrupted or killed. It then sends Ctrl-C, so that the jobs save.
_WATCHDOG = 'read _; kill -INT -"$0"'
_FLAGS = "--workflow-profile none --cores all --rerun-triggers mtime --ignore-incomplete --scheduler greedy"


def _environment(study: Study) -> dict[str, str]:
    own = [str(path) for entry in sys.path if is_local(path := Path(entry).resolve()) and path.is_dir()]
    # A notebook's Matplotlib backend may not import in a job, and a Snakemake profile would send the jobs elsewhere.
    return {name: value for name, value in os.environ.items() if name not in ("SNAKEMAKE_PROFILE", "MPLBACKEND")} | {
        "ATARI_PB_SETTINGS": study.settings.model_dump_json(),
        SEEN: json.dumps(study.data.behaviours.seen),
        "ATARI_PB_CALLER": str(Path.cwd()),
        "PYTHONPATH": os.pathsep.join(own),
    }


def _progress(study: Study, jobs: Sequence[Job], since: float) -> Iterator[str]:
    """Yield progress lines. The time left starts as the estimate, and is corrected by the jobs' measured speed."""
    seconds = dict[Job, float]()
    try:
        seconds = estimate(study, jobs)
        yield f"estimate: {duration(sum(seconds.values()))} for {counted(len(jobs), 'job')}, not counting downloads"
    except UserError as error:  # the failing job will report the details
        yield f"there is no estimate. {error}"
    started, total, left = time.time(), sum(seconds.values()), list(jobs)
    end = started + total
    while True:
        before, left, now = left, [job for job in left if not job.path.exists()], time.time()
        if seconds and left != before:
            rest = sum(seconds[job] for job in left)
            end = now + rest * (now - started + _ESTIMATE_WEIGHT * total) / (total - rest + _ESTIMATE_WEIGHT * total)
        line = f"{len(jobs) - len(left):,} of {len(jobs):,} jobs are done"
        line += f", {duration(end - now)} left" if end > now else ""
        for job in left:
            with suppress(OSError):
                path = log_path(study.site, job.path)
                if path.stat().st_mtime >= since and (latest := attempt(path)).state == "running":
                    line += f"; {job.rule} {job.path.parent.name}/{job.name}: {latest.detail}"
                    break
        yield line


@contextmanager
def one_call_at_a_time(results: Path) -> Iterator[None]:
    lock = FileLock(results / "logs" / "call.lock")
    with ExitStack() as held:
        try:
            held.enter_context(lock.acquire(blocking=False))
        except Timeout:
            log(f"waiting for another call that works in {results}")
            held.enter_context(lock)
        except OSError:  # a read-only folder cannot be locked, but its results can be read
            pass
        yield


def make(study: Study, targets: Sequence[Job], first: Sequence[Job], scratch: Path) -> None:
    """Build the targets with Snakemake, in `scratch`. Jobs in `first` have priority. No job starts after a failure."""
    noted = note_call(study, jobs := unfinished(targets))
    with (study.site.results / "logs" / "call.txt").open("w") as output:
        command = [sys.executable, "-c", _SNAKEMAKE, *(str(job.path) for job in targets), *_FLAGS.split()]
        command += ["--snakefile", str(shipped_workflow() / "Snakefile")]
        command += ["--prioritize", *(str(job.path) for job in first)]
        lines = _progress(study, jobs, started := time.time())
        log(next(lines))
        child = subprocess.Popen(
            command,
            cwd=scratch,
            env=_environment(study),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, str(child.pid)], stdin=subprocess.PIPE, start_new_session=True
        )
        try:
            shown = ""
            while child.returncode is None:
                if (line := next(lines)) != shown:
                    log(shown := line)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_BETWEEN_LINES)
            watchdog.kill()
        finally:
            if child.returncode is None:
                log("stopping: the jobs save their state, and the same call resumes from there")
            watchdog.communicate()
            child.wait()
    if child.returncode:
        cause = listed(failures(study.site.results, started)) or f"Snakemake failed; see {output.name}"
        raise UserError(re.sub(rf"{re.escape(str(scratch))}/\w+\.py:?", "", cause))
    noted.unlink(missing_ok=True)
    log(f"all {len(jobs):,} jobs are done")
