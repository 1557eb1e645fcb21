"""The cost of each method in each scenario, to help fit a study to a budget."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from atari_pb.cost.work import PLAY, Work
from atari_pb.scenarios import SCENARIOS
from atari_pb.study.arm import Run
from atari_pb.study.jobs import Job

_COLUMNS = ("pretrain", *SCENARIOS, "other")
_SHARED = "(data, experts, references)"


def _owners(runs: Iterable[Run]) -> dict[Job, str]:
    """Map each job to its method. A job that several methods need is assigned to the first of them."""
    owners: dict[Job, str] = {}
    for run in runs:
        name = run.method.name + (f" ({run.variant})" if run.variant != "main" else "")
        for job in (run.job, run.encoder, *run.encoder.inputs.get("full_run", ())):
            if job.rule in _COLUMNS:
                owners.setdefault(job, name)
    return owners


def by_method(amounts: Mapping[Job, float], runs: Iterable[Run], unit: str) -> list[str]:
    """Return the lines of the table of costs. A scenario's column includes its evaluation."""
    owners = _owners(runs)
    cells: dict[str, dict[str, float]] = {name: defaultdict(float) for name in (*owners.values(), _SHARED, "all")}
    for job, amount in amounts.items():
        for row in (owners.get(job, _SHARED), "all") if amount else ():
            cells[row][job.rule if job in owners else "other"] += amount
            cells[row]["total"] += amount
    columns = [column for column in (*_COLUMNS, "total") if column in cells["all"]]
    rows = [[f"{unit} by method", *columns]] + [
        [name, *(f"{row[column]:,.2f}" if column in row else "-" for column in columns)]
        for name, row in cells.items()
        if row
    ]
    first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    return [name.ljust(first) + "".join(map(str.rjust, rest, widths)) for name, *rest in rows] if columns else []


def flop_by_stage(work: Mapping[Job, Sequence[Work]]) -> dict[str, float]:
    """Return the FLOP of each stage, largest first. Evaluation is a separate stage."""
    flop: dict[str, float] = defaultdict(float)
    for job, parts in work.items():
        for part in parts:
            flop[PLAY if part.kind == PLAY else job.rule] += part.flop
    return {stage: flop[stage] for stage in sorted(flop, key=flop.__getitem__, reverse=True) if flop[stage]}
