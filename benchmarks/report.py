"""Every figure and table of the paper's study, from synthetic runs of the real size, on two cores."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from atari_pb.report.reports import Reports
from atari_pb.study.study import Study
from benchmarks.inputs import paper_settings
from benchmarks.measuring import cores, seconds
from benchmarks.table import Row
from tests.support.made_up import make_up

SNAKEFILE = Path(__file__).parents[1] / "Snakefile"


def write_study(folder: Path) -> Reports:
    reports = Reports(Study(paper_settings(paths={"results": str(folder / "results")})))
    make_up(reports, loadable=True, steps=3000, points=100)
    return reports


def measure() -> Iterator[Row]:
    snakemake = ["-m", "snakemake", "--snakefile", str(SNAKEFILE), "--cores", "2", "--config", "scale=paper"]
    commands = {
        "atari-pb report": ["-c", "from atari_pb.cli import main; main()", "report", "--scale", "paper"],
        "snakemake": snakemake,
    }
    with tempfile.TemporaryDirectory() as folder:
        reports = write_study(Path(folder))
        # It needs no run, so a real study has had it since its first minute.
        subprocess.run([sys.executable, *snakemake, "--until", "published"], cwd=folder, check=True)
        for (name, words), page in zip(commands.items(), ("partial/report.html", "report.html"), strict=True):
            with cores(2):
                taken = seconds(lambda: subprocess.run([sys.executable, *words], cwd=folder, check=True))  # noqa: B023
            assert (reports.folder / page).read_text().count("<figure>") > sum(
                "figures/" in part for part in reports.parts
            )
            stage = f"report on {len(reports.study.runs):,} runs, `{name}`"
            yield Row(stage, f"{taken:,.0f} s")
