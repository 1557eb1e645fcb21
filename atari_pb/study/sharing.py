"""Runs that differ only in their seed, and share their work in one job.

The job of the first that is left trains them all. The others' files wait under resume/ for their own jobs, which only
move them. So each run is still a target of its own, and none is deleted with a companion that fails.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.site import Site
from atari_pb.study.jobs import Job, side_path


def waiting_path(site: Site, run: Path) -> Path:
    return Path(f"{side_path(site, run, 'resume')}.json")


def sharing_groups(jobs: Iterable[Job]) -> list[list[Job]]:
    """The groups of jobs that share work."""
    groups: dict[tuple[Path, str], list[Job]] = {}
    for job in jobs:
        if isinstance(job.spec, RunSpec) and SCENARIOS[job.rule].shares_work(job.spec):
            groups.setdefault((job.path.parent, job.spec.model_copy(update={"seed": 0}).suffix()), []).append(job)
    return list(groups.values())


class Sharing:
    """Which job trains which run. In a cluster's job, `remote`, none waits for another: the main process saw to it."""

    def __init__(self, jobs: Iterable[Job], site: Site, finished: Callable[[Job], bool], remote: bool) -> None:
        self.companions: dict[Job, list[Job]] = {}
        self.trained_by: dict[Job, list[Job]] = {}
        """The job, if any, that each run waits for if it only has to be moved."""
        for group in sharing_groups(jobs):
            left = [job for job in group if not finished(job)]
            self.trained_by |= {job: [] for job in left if waiting_path(site, job.path).exists()}
            if untrained := [job for job in left if job not in self.trained_by]:
                self.companions[untrained[0]] = untrained[1:]
                self.trained_by |= {job: untrained[:1] for job in untrained[1:] if not remote}
