"""Runs that one job trains together.

The job of the first that is left trains them all. The others' files wait under resume/ for their own jobs, which only
move them, or show their error. So each run is still a target of its own, and none is deleted with one that fails.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from atari_pb.specs.jobs import Spec
from atari_pb.specs.site import Site
from atari_pb.study.jobs import Job, side_path

DATA_ROLES = ("slices", "held_out", "starts")
"""The inputs in which the runs of one job may differ."""


def waiting_path(site: Site, run: Path) -> Path:
    return Path(f"{side_path(site, run, 'resume')}.json")


def error_path(site: Site, run: Path) -> Path:
    return Path(f"{side_path(site, run, 'resume')}.error")


def delivered_path(site: Site, run: Path) -> Path:
    """A copy of a run that a failed job put in place itself. It serves only that job's retries in the same workflow."""
    return Path(f"{side_path(site, run, 'resume')}.delivered")


def companion_role(role: str, spec: Spec) -> str:
    """The name under which a companion's inputs of one of `DATA_ROLES` are among the job's."""
    return f"{role}-{dict(spec)['emulator'].game}-{dict(spec).get('data')}"


def forget_leftovers(site: Site, is_forced: Callable[[Path], bool]) -> None:
    """Call as a workflow starts. All that stays is a result which never reached its place, and is not forced."""
    folder = site.results / "resume"
    for path in list(folder.glob("runs/*/*/*.*")):
        run = site.results / path.relative_to(folder).with_suffix(".json")
        if path.suffix in (".error", ".delivered") or (
            path.suffix in (".json", ".own") and (run.exists() or is_forced(run))
        ):
            path.unlink()


class Sharing:
    """Which job trains which run. In a cluster's job, `remote`, none waits for another: the main process saw to it."""

    def __init__(
        self,
        groups: Iterable[Sequence[Job]],
        site: Site,
        is_left: Callable[[Job], bool],
        is_forced: Callable[[Job], bool],
        remote: bool,
    ) -> None:
        self.companions: dict[Job, list[Job]] = {}
        self.trained_by: dict[Job, list[Job]] = {}
        """The job, if any, that each run waits for if it only has to be moved."""
        for group in groups:
            left = list(filter(is_left, group))
            self.trained_by |= {
                job: []
                for job in left
                if (waiting_path(site, job.path).exists() and (remote or not is_forced(job)))
                or (remote and any(path(site, job.path).exists() for path in (error_path, delivered_path)))
            }
            if untrained := [job for job in left if job not in self.trained_by]:
                self.companions[untrained[0]] = untrained[1:]
                self.trained_by |= {job: untrained[:1] for job in untrained[1:] if not remote}

    def company(self, job: Job) -> list[Job]:
        """The runs that a job trains, its own among them, or none if it only moves one."""
        return [] if job in self.trained_by else [job, *self.companions.get(job, ())]
