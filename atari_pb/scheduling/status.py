"""Where a study stands, from its files and its jobs' logs alone. So it is the same on one machine and on a cluster."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from atari_pb.config.active_settings import FILE_NAME
from atari_pb.report.reports import Reports
from atari_pb.scheduling.job_logs import Attempt, attempt
from atari_pb.study.jobs import Job, log_path, unfinished

STATES = ("done", "running", "failed", "waiting")


class Status:
    def __init__(self, reports: Reports) -> None:
        site = reports.study.site
        left = {log_path(site, job.path): job for job in unfinished(reports.study.everything)}
        planned = {log_path(site, job.path): job for job in unfinished(reports.study.everything, lambda job: False)}
        settings = site.results / FILE_NAME
        started = settings.stat().st_mtime if settings.exists() else float("inf")
        self.attempts: dict[Path, Attempt] = {}
        """The last attempt of each unfinished job, and whatever else runs or has failed since the start, by log."""
        for log in sorted((site.results / "logs").rglob("*.log")):
            if log in left or log not in planned:
                with suppress(FileNotFoundError):  # Snakemake removes a log when its job starts again
                    found = attempt(log)
                    if log in left or found.state == "running" or log.stat().st_mtime >= started:
                        self.attempts[log] = found
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        """Counts of jobs by rule, in the stages' order. A purged file that nothing still needs counts as done."""
        depth: Callable[[Job], int] = cache(lambda job: 1 + max(map(depth, job.parents()), default=0))
        for log, job in sorted(planned.items(), key=lambda item: depth(item[1])):
            state = self.attempts[log].state if log in self.attempts else ""
            counted = "done" if log not in left else state if state in ("running", "failed") else "waiting"
            self.counts[job.rule][counted] += 1

    def details(self, state: str) -> dict[Path, str]:
        return {log: found.detail for log, found in self.attempts.items() if found.state == state}
