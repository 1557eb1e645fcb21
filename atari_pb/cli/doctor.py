"""`atari-pb doctor`"""

import re
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from atari_pb.analysis.plan import disk_bytes, jobs_left
from atari_pb.cli.config_flags import settings_from
from atari_pb.errors import UserError
from atari_pb.study.atc_study import atc_jobs
from atari_pb.study.data_jobs import Task
from atari_pb.study.jobs import side_path
from atari_pb.study.reports import Reports
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import GAMES, REDRAWN_GAMES

Finding = tuple[str, str]
"""`ok`, `note` or `FAIL`, and what was found."""


def packages(reports: Reports) -> Iterator[Finding]:
    wrong = []
    for need in map(Requirement, metadata.requires("atari-pb") or []):
        try:
            if not need.marker and not need.specifier.contains(
                version := metadata.version(need.name), prereleases=True
            ):
                wrong.append(f"{need.name} is {version}, and must be {need.specifier}")
        except metadata.PackageNotFoundError:
            wrong.append(f"{need.name} is missing")
    versions = (
        "" if wrong else ", ".join(f"{name} {metadata.version(name)}" for name in ("snakemake", "torch", "ale-py"))
    )
    yield ("FAIL", f"{'; '.join(wrong)}. Install the package again.") if wrong else ("ok", versions)
    if any(re.match("gs://", source.location) for source in reports.study.settings.data.sources):
        yield (
            ("ok", "gsutil is there") if shutil.which("gsutil") else ("FAIL", "a gs:// source needs the `gsutil` extra")
        )


def roms(reports: Reports) -> Iterator[Finding]:
    from atari_pb.suites.atari.console import rom_path

    study = reports.study
    games = sorted({*study.main.pretrain_games, *(task.game for task in study.scored_tasks)})
    paths = {game: rom_path(GAMES[game], study.site.roms) for game in games}
    absent = [game for game, path in paths.items() if not path.is_file()]
    yield ("FAIL", f"none for {', '.join(absent)}") if absent else ("ok", f"all {len(games)} games have one")
    unlike = [
        game
        for game in games
        if game in REDRAWN_GAMES
        and study.data.origin(Task(game)) == "download"
        and paths[game].parent != study.site.roms
    ]
    if unlike:
        yield "note", f"{', '.join(unlike)} look different from their data without emulator.roms (docs/data.md)"


def gpu(reports: Reports) -> Iterator[Finding]:
    import torch

    from atari_pb.study.gpus import visible_gpus

    cards = [torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())]
    if cards:
        yield "ok", ", ".join(f"{card.name} ({card.total_memory / 1e9:.0f} GB)" for card in cards)
    elif torch.backends.mps.is_available():
        yield "ok", "Apple's GPU, through MPS"
    elif visible_gpus():
        yield "FAIL", f"there is one, but torch {torch.__version__} cannot use it. Install a CUDA build."
    elif reports.study.settings.jobs.needs_gpu and not shutil.which("sbatch"):
        yield "FAIL", f"none, and scale {reports.study.settings.scale} needs one"
    else:
        yield "note", "none on this machine"


def disk(reports: Reports) -> Iterator[Finding]:
    site, needed = reports.study.site, disk_bytes(jobs_left(reports, ()))
    for folder in dict.fromkeys([site.results, site.data]):
        free = shutil.disk_usage(
            next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        ).free
        yield (
            "ok" if free > needed else "FAIL",
            f"{free / 1e9:,.1f} GB free for {folder}; {needed / 1e9:,.1f} GB needed",
        )
    own = {side_path(site, path, "resume") for path in (*reports.study.jobs, *atc_jobs(reports.study.settings))}
    others = [path.parent for path in (site.results / "resume").rglob("state.safetensors") if path.parent not in own]
    if others:
        yield "note", f"{len(others)} unfinished jobs of other settings keep resume state, such as {others[0]}"


def slurm(reports: Reports) -> Iterator[Finding]:
    if not shutil.which("sinfo"):
        yield "note", "not installed; only the SLURM profile needs it"
        return
    try:
        answer = subprocess.run(["sinfo", "--noheader", "--format=%R"], capture_output=True, text=True, timeout=15)
    except subprocess.TimeoutExpired:
        answer = None
    if answer is None or answer.returncode:
        yield "note", "installed, but sinfo gets no answer; only the SLURM profile needs it"
        return
    cluster, found = reports.study.settings.cluster, answer.stdout.split()
    named = ",".join(filter(None, (cluster.partition, cluster.gpu_partition))).split(",")
    if unknown := [name for name in named if name and name not in found]:
        yield "FAIL", f"there is no partition {unknown[0]}; there are {', '.join(found)}"
    else:
        yield "ok", f"partitions {', '.join(found)}"


def main(options: Namespace) -> None:
    reports = Reports(Study(settings_from(options)))
    print(f"For scale {reports.study.settings.scale}:")
    failed = False
    for name, check in {"packages": packages, "ROMs": roms, "GPU": gpu, "disk": disk, "SLURM": slurm}.items():
        try:
            findings = list(check(reports))
        except (ImportError, UserError) as error:
            findings = [("FAIL", str(error))]
        for state, text in findings:
            failed |= state == "FAIL"
            print(f"{state:<5} {name + ':':<10}{text}")
    sys.exit(1 if failed else 0)
