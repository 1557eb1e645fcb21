"""What is left to do for some targets: jobs, downloads, disk and hours."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import unknown_name
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.study.atc_study import AtcStudy
from atari_pb.study.jobs import Job, unfinished
from atari_pb.study.reports import Reports

# Bytes a row: in a busy game's slice, and at most in the original files and in RL Unplugged's.
_SLICE_BYTES, _ORIGINAL_BYTES, _UNPLUGGED_BYTES = 350, 300, 700


def jobs_left(reports: Reports, targets: Sequence[str]) -> list[Job]:
    """Targets are Snakemake's, or the bare names of figures and tables."""
    known = {
        name: reports.figures.get(name, []) + reports.tables.get(name, []) for name in reports.figures | reports.tables
    }
    everything = reports.everything + [job for jobs in known.values() for job in jobs]
    known |= dict.fromkeys(("scores", "summary"), reports.everything) | dict.fromkeys(("all", "report"), everything)
    known |= {"published": [], "encoders": [job for *_, job in reports.encoders]}
    known["slices"] = reports.slices_left()
    if any(Path(target).stem == "probes" for target in targets):
        known["probes"] = [job for _, job in reports.probes]
    wanted: list[Job] = []
    for path in map(Path, targets or ["all"]):
        if path == Path("atc") or path.is_relative_to(reports.path("atc")):
            atc = AtcStudy(reports.study.settings)
            wanted += atc.figures().get(path.stem) or atc.jobs_for(atc.runs)
        elif path in reports.study.jobs:
            wanted.append(reports.study.jobs[path])
        elif path.stem in known:
            wanted += known[path.stem]
        else:
            raise unknown_name("target", path.stem, [*known, "atc"])
    return unfinished(wanted)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def downloaded_rows(jobs: Sequence[Job]) -> int:
    """A prefix is fetched once, as far as its longest request."""
    longest: dict[object, int] = defaultdict(int)
    for job in jobs:
        if job.rule == "download" and isinstance(spec := job.spec, DownloadSpec):
            file = (spec.game, spec.run, spec.checkpoints)
            longest[file] = max(longest[file], spec.rows)
    return sum(longest.values())


def disk_bytes(jobs: Sequence[Job]) -> int:
    total = downloaded_rows(jobs) * _UNPLUGGED_BYTES
    for job in jobs:
        spec = job.spec.model_dump()
        if job.path.suffix == ".slice" or job.rule == "train_agent":
            total += spec["rows"] * len(spec.get("log_from", [0])) * _SLICE_BYTES
        elif job.rule in ("pretrain", "initialise"):
            total += 4 * BACKBONES[spec.get("model", spec)["backbone"]].parameters
        else:
            total += 50_000
    return total


def describe(reports: Reports, targets: Sequence[str] = (), timing: bool = True) -> str:
    settings, jobs = reports.study.settings, jobs_left(reports, targets)
    by_rule: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        by_rule[job.rule].append(job)
    hours, footer = {}, []
    if timing and jobs:
        import torch

        from atari_pb.analysis.estimate import Estimator

        torch.set_num_threads(min(settings.jobs.threads, torch.get_num_threads()))
        estimator = Estimator(settings.compute)
        hours = {rule: sum(map(estimator.seconds, group)) / 3600 for rule, group in by_rule.items()}
        hours["total"] = sum(hours.values())
        device = estimator.hardware.describe()["device"]
        footer = [
            f"Hours are for one job at a time on {device} with {torch.get_num_threads()} threads, "
            "downloads aside. They come from a short measurement: expect a factor of two."
        ]
    rows = downloaded_rows(jobs)
    fetched = f"at most {_size(rows * _ORIGINAL_BYTES)}, or {_size(rows * _UNPLUGGED_BYTES)} from RL Unplugged"
    return "\n".join(
        [
            f"Scale {settings.scale}: what is left to do for {', '.join(targets) or 'all'}, figures and tables aside.",
            f"{'stage':<16}{'jobs':>8}" + f"{'hours':>14}" * bool(hours),
            *(
                f"{rule:<16}{len(group):>8,}" + (f"{hours[rule]:>14,.2f}" if hours else "")
                for rule, group in [*sorted(by_rule.items()), ("total", jobs)]
            ),
            f"Downloads: {rows:,} rows, {fetched}." if rows else "Downloads: none.",
            f"Disk: about {_size(disk_bytes(jobs))}, and the resume state of the jobs that are running.",
            *footer,
        ]
    )
