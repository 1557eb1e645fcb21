"""What is left to do for some targets: jobs, downloads, disk and hours."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from atari_pb.analysis.disk import UNPLUGGED_BYTES, Disk, downloaded_rows, size
from atari_pb.errors import unknown_name
from atari_pb.study.atc_study import atc_study
from atari_pb.study.jobs import Job, unfinished
from atari_pb.study.reports import Reports

_ORIGINAL_BYTES = 300
"""Of a row in the original files, at most."""
_AGENT_BYTES = 7_000_000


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
            atc = Reports(atc_study(reports.study.settings))
            wanted += atc.figures.get(path.stem) or atc.everything
        elif path in reports.study.jobs:
            wanted.append(reports.study.jobs[path])
        elif path.stem in known:
            wanted += known[path.stem]
        else:
            raise unknown_name("target", path.stem, [*known, "atc"])
    return unfinished(wanted)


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
    rows, agents = downloaded_rows(jobs), len(by_rule.get("download_agent", ()))
    fetched = f"at most {size(rows * _ORIGINAL_BYTES)}, or {size(rows * UNPLUGGED_BYTES)} from RL Unplugged"
    downloads = [f"{rows:,} rows, {fetched}"] * bool(rows)
    downloads += [f"DQN checkpoints, at most {size(agents * _AGENT_BYTES)}"] * bool(agents)
    return "\n".join(
        [
            f"Scale {settings.scale}: what is left to do for {', '.join(targets) or 'all'}, figures and tables aside.",
            f"{'stage':<16}{'jobs':>8}" + f"{'hours':>14}" * bool(hours),
            *(
                f"{rule:<16}{len(group):>8,}" + (f"{hours[rule]:>14,.2f}" if hours else "")
                for rule, group in [*sorted(by_rule.items()), ("total", jobs)]
            ),
            f"Downloads: {'; '.join(downloads) or 'none'}.",
            *Disk(jobs, settings).lines(),
            *footer,
        ]
    )
