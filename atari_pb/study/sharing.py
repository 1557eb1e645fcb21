"""Runs that one job trains together.

The job of the first that is left trains them all. The others' files wait under resume/ for their own jobs, which only
move them, or show their error. So each run is still a target of its own, and none is deleted with one that fails.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from atari_pb.specs.jobs import Spec
from atari_pb.specs.site import Site
from atari_pb.study.jobs import Job, side_path


def waiting_path(site: Site, run: Path) -> Path:
    return Path(f"{side_path(site, run, 'resume')}.json")


def error_path(site: Site, run: Path) -> Path:
    return Path(f"{side_path(site, run, 'resume')}.error")


def slices_role(spec: Spec) -> str:
    """Under which name a companion's demonstrations are among the job's inputs."""
    return f"slices-{dict(spec)['emulator'].game}-{dict(spec).get('data')}"


def forget_errors(site: Site) -> None:
    """Call as a workflow starts, which tries those runs again."""
    for path in site.results.glob("resume/runs/*/*/*.error"):
        path.unlink()


class Sharing:
    """Which job trains which run. In a cluster's job, `remote`, none waits for another: the main process saw to it."""

    def __init__(
        self, groups: Iterable[Sequence[Job]], site: Site, is_left: Callable[[Job], bool], remote: bool
    ) -> None:
        self.companions: dict[Job, list[Job]] = {}
        self.trained_by: dict[Job, list[Job]] = {}
        """The job, if any, that each run waits for if it only has to be moved."""
        for group in groups:
            left = list(filter(is_left, group))
            self.trained_by |= {
                job: []
                for job in left
                if waiting_path(site, job.path).exists() or (remote and error_path(site, job.path).exists())
            }
            if untrained := [job for job in left if job not in self.trained_by]:
                self.companions[untrained[0]] = untrained[1:]
                self.trained_by |= {job: untrained[:1] for job in untrained[1:] if not remote}
