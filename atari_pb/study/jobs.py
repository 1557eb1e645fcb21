"""Jobs: a costly file, what makes it, and what it is made from."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.jobs import Checkpoint, RecordSpec, Spec, digest
from atari_pb.specs.site import Extras, Site

TRAINING_RULES = ("pretrain", "train_agent", "record_agent", *SCENARIOS)
DATA_ROLES = ("slices", "held_out", "starts")
"""The inputs in which the runs of one job may differ."""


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
        """Whether it is a run of the control `blind`, which has no network."""
        return "choice" in self.inputs

    @cached_property
    def trained(self) -> Spec:
        """The spec of what it trains: its own, or that of the agent which records its slice."""
        spec = self.spec
        return SCENARIOS[spec.scenario].spec.model_validate(spec.run) if isinstance(spec, RecordSpec) else spec

    def parents(self) -> Iterator["Job"]:
        for jobs in self.inputs.values():
            yield from jobs


class JobTable(dict[Path, Job]):
    """Jobs by their file. Two that have the same settings are one."""

    def add(self, job: Job) -> Job:
        known = self.setdefault(job.path, job)
        assert known.spec == job.spec, f"two different specs hash to {job.path}"
        return known


def side_path(site: Site, output: Path, folder: str) -> Path:
    """The place under results/`folder` for a file's log, resume state and the like, without a suffix."""
    roots = [root for root in (site.data, site.results) if output.is_relative_to(root)]
    inside = min(
        (output.relative_to(root) for root in roots), key=lambda path: len(path.parts), default=Path(output.name)
    )
    return site.results / folder / inside.with_suffix("")


def log_path(site: Site, output: Path) -> Path:
    return Path(f"{side_path(site, output, 'logs')}.log")


def role_in_group(role: str, spec: Spec) -> str:
    """The name under which a job is given one run's inputs of one of `DATA_ROLES`."""
    return f"{role}-{dict(spec)['emulator'].game}-{dict(spec).get('data')}"


def slice_stem(run: int, checkpoint: Checkpoint, rows: int) -> str:
    return f"run{run}-{'last' if checkpoint == 'last' else f'ckpt{checkpoint}'}-{rows}"


def trained_encoder_path(run: Path) -> Path:
    """Where a run leaves the backbone that it trained, if its scenario `leaves_encoder`."""
    return run.with_suffix(".safetensors")


def policy_path(run: Path) -> Path:
    """Where a run under results/runs/<scenario>/<task>/ keeps its policy."""
    return run.parents[3].joinpath("policies", *run.parts[-3:]).with_suffix(".safetensors")


def names_digest(jobs: Iterable[Job]) -> str:
    return digest([job.name for job in jobs])


def unfinished(targets: Iterable[Job], finished: Callable[[Job], bool] = lambda job: job.path.exists()) -> list[Job]:
    """The jobs that must run to make `targets`. A finished file needs nothing, whatever became of its inputs."""
    needed: dict[Job, bool] = {}

    def visit(job: Job) -> None:
        if job not in needed:
            needed[job] = not finished(job)
            for parent in job.parents() if needed[job] else ():
                visit(parent)

    for target in targets:
        visit(target)
    return [job for job in needed if needed[job]]
