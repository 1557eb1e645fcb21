"""The time that the jobs took."""

from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel, ValidationError

from atari_pb.config.active_settings import damaged
from atari_pb.report.drawing.table import Table
from atari_pb.report.report_data import ReportData
from atari_pb.study.jobs import TRAINING_RULES, Job


class _Attempt(BaseModel):
    seconds: float
    device: str


def attempts_in(record: Path) -> list[_Attempt]:
    return [_Attempt.model_validate_json(line) for line in record.read_bytes().splitlines()]


def draw(data: ReportData) -> Table:
    """Tabulate the job time. Every attempt that ended normally or by SIGTERM is counted, once per process."""
    counts: dict[tuple[str, str], set[Job]] = defaultdict(set)
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for job, record in data.study.costs.items():
        try:
            attempts = attempts_in(record)
        except FileNotFoundError:
            attempts = []
        except (OSError, ValidationError):
            data.warnings.append(f"{damaged(record, 'its time is not counted')} It can be deleted.")
            attempts = []
        for attempt in attempts:
            counts[job.rule, attempt.device].add(job)
            seconds[job.rule, attempt.device] += attempt.seconds
        if not attempts and job.rule in TRAINING_RULES:
            counts[job.rule, "no record here"].add(job)
    rows = [[*key, len(counts[key]), seconds[key] / 3600 if key in seconds else None] for key in sorted(counts)]
    return Table(["Stage", "Device", "Jobs", "Hours"], rows, " ".join([*data.warnings, data.note()]))
