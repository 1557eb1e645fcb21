"""Jobs: each has an output file, the spec that determines it, and its input jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.jobs import Checkpoint, RecordSpec, Spec, digest
from atari_pb.specs.site import Extras, Site

TRAINING_RULES = ("pretrain", "train_agent", "record_agent", *SCENARIOS)
DATA_ROLES = ("slices", "held_out", "starts")
"""The input roles that may differ between the runs of one group."""


@dataclass(frozen=True, eq=False)
class Job:
    rule: str
    path: Path
    spec: Spec
    inputs: Mapping[str, tuple["Job", ...]] = field(default_factory=dict)
    extras: Extras = field(default_factory=Extras)

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_blind(self) -> bool:
        """Whether this job is a run of the control `blind`, which has no network."""
        return "choice" in self.inputs

    @cached_property
    def trained(self) -> Spec:
        """The spec of what this job trains. For a job that records a slice, this is the recording agent's spec."""
        spec = self.spec
        return SCENARIOS[spec.scenario].spec.model_validate(spec.run) if isinstance(spec, RecordSpec) else spec

    def parents(self) -> Iterator["Job"]:
        for jobs in self.inputs.values():
            yield from jobs


class JobTable(dict[Path, Job]):
    """Jobs by output path. Adding a job with a known path returns the existing job."""

    def add(self, job: Job) -> Job:
        known = self.setdefault(job.path, job)
        assert known.spec == job.spec, f"two different specs hash to {job.path}"
        return known


def side_path(site: Site, output: Path, folder: str) -> Path:
    """Return the path under results/`folder` for an output's log, resume state or costs, without a suffix."""
    roots = [root for root in (site.data, site.results) if output.is_relative_to(root)]
    inside = min(
        (output.relative_to(root) for root in roots), key=lambda path: len(path.parts), default=Path(output.name)
    )
    return site.results / folder / inside.with_suffix("")


def log_path(site: Site, output: Path) -> Path:
    return Path(f"{side_path(site, output, 'logs')}.log")


def role_in_group(role: str, spec: Spec) -> str:
    """Return the input role under which a group's job receives one run's data. `role` is in `DATA_ROLES`."""
    return f"{role}-{dict(spec)['emulator'].game}-{dict(spec).get('data')}"


def slice_stem(run: int, checkpoint: Checkpoint, rows: int) -> str:
    return f"run{run}-{'last' if checkpoint == 'last' else f'ckpt{checkpoint}'}-{rows}"


def trained_encoder_path(run: Path) -> Path:
    """Return the path of the backbone that a run trained, for scenarios with `leaves_encoder`."""
    return run.with_suffix(".safetensors")


def policy_path(run: Path) -> Path:
    """Return the path of the policy of a run under results/runs/<scenario>/<task>/."""
    return run.parents[3].joinpath("policies", *run.parts[-3:]).with_suffix(".safetensors")


def names_digest(jobs: Iterable[Job]) -> str:
    return digest([job.name for job in jobs])


def unfinished(targets: Iterable[Job], finished: Callable[[Job], bool] = lambda job: job.path.exists()) -> list[Job]:
    """Return the jobs that must run to make `targets`. The inputs of a finished job are not needed."""
    needed: dict[Job, bool] = {}

    def visit(job: Job) -> None:
        if job not in needed:
            needed[job] = not finished(job)
            for parent in job.parents() if needed[job] else ():
                visit(parent)

    for target in targets:
        visit(target)
    return [job for job in needed if needed[job]]
