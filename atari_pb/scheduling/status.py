"""A study's progress, read only from its files and logs, so that it works on one machine and on a cluster."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

from atari_pb.config.active_settings import FILE_NAME
from atari_pb.files import read_json, write_json
from atari_pb.scheduling.job_logs import Attempt, attempt
from atari_pb.study.jobs import Job, log_path, unfinished
from atari_pb.study.study import Study

STATES = ("done", "running", "failed", "waiting")
CALL_FILE = Path("logs", "call.json")
"""The file that lists the jobs of an unfinished `evaluate` or `pretrain` call, whose study is not stored."""


def _in_stages(jobs: Iterable[Job]) -> list[Job]:
    depth: Callable[[Job], int] = cache(lambda job: 1 + max(map(depth, job.parents()), default=0))
    return sorted(jobs, key=depth)


def note_call(study: Study, jobs: Iterable[Job]) -> Path:
    results = study.site.results
    rows = [
        [job.rule, *(os.path.relpath(path, results) for path in (job.path, log_path(study.site, job.path)))]
        for job in _in_stages(jobs)
    ]
    write_json(results / CALL_FILE, {"scale": study.settings.scale, "jobs": rows})
    return results / CALL_FILE


class Status:
    """Job states. `rules` maps logs to rules, `left` has unfinished jobs' logs, and `start` was written at launch."""

    def __init__(self, scale: str, rules: Mapping[Path, str], left: Collection[Path], logs: Path, start: Path) -> None:
        self.scale, self.logs = scale, logs
        started = start.stat().st_mtime if start.exists() else float("inf")
        self.attempts: dict[Path, Attempt] = {}
        """By log, the last attempt of each unfinished job, and of unplanned jobs that ran since the start."""
        for log in sorted(logs.rglob("*.log")):
            if log in left or log not in rules:
                with suppress(FileNotFoundError):  # Snakemake removes a log when its job starts again
                    found = attempt(log)
                    if log in left or found.state == "running" or log.stat().st_mtime >= started:
                        self.attempts[log] = found
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        """The jobs in each state, by rule. A job whose deleted output is no longer needed counts as done."""
        for log, rule in rules.items():
            state = self.attempts[log].state if log in self.attempts else ""
            counted = "done" if log not in left else state if state in ("running", "failed") else "waiting"
            self.counts[rule][counted] += 1

    @classmethod
    def of_study(cls, study: Study) -> Self:
        site, planned = study.site, _in_stages(unfinished(study.everything, lambda job: False))
        rules = {log_path(site, job.path): job.rule for job in planned}
        left = {log_path(site, job.path) for job in unfinished(study.everything)}
        return cls(study.settings.scale, rules, left, site.results / "logs", site.results / FILE_NAME)

    @classmethod
    def of_call(cls, results: Path) -> Self | None:
        try:
            call = read_json(results / CALL_FILE)
        except FileNotFoundError:
            return None
        rules = {results / log: rule for rule, _, log in call["jobs"]}
        left = {results / log for _, file, log in call["jobs"] if not Path(os.path.normpath(results / file)).exists()}
        return cls(call["scale"], rules, left, results / "logs", results / CALL_FILE)

    def details(self, state: str) -> dict[Path, str]:
        """Return the progress or failure cause of each job in this state, by log. A group of runs appears once."""
        return {
            Path(os.path.normpath(log.parent / log.readlink())) if log.is_symlink() else log: found.detail
            for log, found in self.attempts.items()
            if found.state == state
        }
