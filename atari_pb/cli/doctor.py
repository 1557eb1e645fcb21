"""`atari-pb doctor`: check this machine's packages, ROMs, data sources, GPU, disk and SLURM."""

import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

from atari_pb.cli.config_flags import settings_from
from atari_pb.config.settings import Settings
from atari_pb.cost.disk import Disk, size
from atari_pb.cost.groups import as_scheduled, capacity
from atari_pb.cost.plan import jobs_left
from atari_pb.data.sources import Sources, place_of
from atari_pb.data.transports import find_gsutil
from atari_pb.errors import UserError
from atari_pb.machine import driver_cuda, visible_gpus
from atari_pb.scheduling.partitions import Partitions
from atari_pb.scheduling.placement import Placement
from atari_pb.scheduling.preflight import downloads_among
from atari_pb.specs.site import Compute
from atari_pb.study.jobs import TRAINING_RULES, side_path, unfinished
from atari_pb.study.study import Study, jobs_of_all_studies
from atari_pb.suites import DEFAULT_SUITE, SUITES
from atari_pb.suites.atari.games import GAMES, REDRAWN_GAMES
from atari_pb.wording import counted, listed

Finding = tuple[str, str]
"""A state (`ok`, `note` or `FAIL`) and its message."""
_LONGEST_POLL = 180  # seconds, in snakemake-executor-plugin-slurm


def packages(study: Study) -> Iterator[Finding]:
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
    if find_spec("timm") and not wrong:
        from atari_pb.models.timm_network import import_timm

        try:
            import_timm()
        except UserError as error:
            yield "note", str(error)
    settings = study.settings
    locations = [source.location for source in settings.data.sources]
    locations += [dataset.location or "" for dataset in settings.datasets.values()]
    if any(re.match("gs://", location) for location in locations):
        yield _gsutil()


def _gsutil() -> Finding:
    if (program := find_gsutil()) is None:
        return "FAIL", "a gs:// source needs gsutil. Install the Google Cloud SDK, or the `gsutil` extra."
    with Path(program).open("rb") as file:
        from_pip = b"gslib" in file.read(4096)  # pip's launcher imports the package; the SDK's is a shell script
    if from_pip:
        return "note", f"{program} is pip's gsutil, which cannot log in. A closed bucket needs the Google Cloud SDK's."
    return "ok", f"gsutil is {program}"


def roms(study: Study) -> Iterator[Finding]:
    from atari_pb.suites.atari.console import rom_path

    games = sorted({*study.main.pretraining.games, *(task.game for task in study.scored_tasks)} & {*GAMES})
    paths = {game: rom_path(GAMES[game], study.site.roms) for game in games}
    absent = [game for game, path in paths.items() if not path.is_file()]
    yield ("FAIL", f"none for {', '.join(absent)}") if absent else ("ok", f"all {len(games)} games have one")
    downloaded = {job.path.parent.name for job in study.jobs.values() if job.rule == "download"}
    downloaded |= {task.game for task in study.tasks if study.data.origin(task) == "download"}
    unlike = [
        game for game in games if game in REDRAWN_GAMES and game in downloaded and paths[game].parent != study.site.roms
    ]
    if unlike:
        yield "note", f"{', '.join(unlike)} look different from their data without emulator.roms (docs/data.md)"


def sources(study: Study) -> Iterator[Finding]:
    """Probe each source, with a short timeout, for one file of each game that earlier sources lack."""
    needs = {game: specs[:1] for game, specs in downloads_among(unfinished(study.everything)).items()}
    if not needs:
        yield "ok", "nothing is left to download"
        return
    data = study.settings.data
    brief = data.model_copy(update={"retries": 0, "timeout_seconds": min(data.timeout_seconds, 10)})
    asking = Sources(brief, study.site.data / "downloads")
    for source in data.sources:
        if not needs:
            break
        with ThreadPoolExecutor(8) as pool:
            refusals = dict(zip(needs, pool.map(partial(asking.refusal, source), needs.values()), strict=True))
        needs = {game: needs[game] for game in needs if refusals[game]}
        found = f"{place_of(source)} has {len(refusals) - len(needs)} of {len(refusals)} games"
        yield ("note", f"{found}. {refusals[min(needs)]}") if needs else ("ok", found)
    if needs:
        from atari_pb.cost.open_offer import open_offer

        offer = open_offer(study, sorted(needs))
        yield "FAIL", f"none has {listed(sorted(needs))}. For open data, {offer}"


def engines(study: Study) -> Iterator[Finding]:
    """Check the simulators of suites other than Atari. A missing simulator is a failure only if the study uses it."""
    played = {task.game for task in study.tasks}
    for suite in (suite for suite in SUITES.values() if suite is not DEFAULT_SUITE):
        lacking: dict[str, set[str]] = {}
        for task in suite.tasks:
            try:
                suite.require_engine(task)
            except UserError as error:
                lacking.setdefault(str(error), set()).add(task)
        if ready := len(suite.tasks) - sum(map(len, lacking.values())):
            yield "ok", f"{suite.label}: {ready} of {len(suite.tasks)} tasks can run"
        yield from (("FAIL" if tasks & played else "note", text) for text, tasks in lacking.items())


def _old_driver(built_for: str | None) -> str | None:
    """Return a message if the driver is too old for torch. Only CUDA's major version matters."""
    offered = driver_cuda()
    if built_for and offered and int(offered.split(".")[0]) < int(built_for.split(".")[0]):
        return (
            f"the driver goes up to CUDA {offered}, and this torch is built for {built_for}. "
            f"Update the driver, or install a torch for CUDA {offered} or older."
        )
    return None


def _has_code_for(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Whether torch supports the GPU. Binaries (sm_) run on later GPUs of one generation, PTX on all later ones."""
    built = [
        (kind, divmod(int(number), 10)) for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures))
    ]
    return not built or any(
        arch <= capability and (kind == "compute" or arch[0] == capability[0]) for kind, arch in built
    )


def _check_gpu(number: int) -> Finding:
    import torch

    from atari_pb.training.devices import Hardware

    device, architectures = torch.cuda.get_device_properties(number), torch.cuda.get_arch_list()
    if not _has_code_for((device.major, device.minor), architectures):
        return "FAIL", (
            f"{device.name} is sm_{device.major}{device.minor}, and torch {torch.__version__} has code only for "
            f"{', '.join(architectures)}. Install a build that has it, or hide the GPU with CUDA_VISIBLE_DEVICES."
        )
    try:
        Hardware(Compute(device="cuda"), number)
    except UserError as error:
        return "FAIL", f"{device.name}: {str(error).replace('Run `atari-pb doctor`.', 'Check it with nvidia-smi.')}"
    return "ok", f"{device.name} ({device.total_memory / 1e9:.0f} GB) runs a kernel"


def gpu(study: Study) -> Iterator[Finding]:
    import torch

    # torch counts GPUs even where CUDA cannot start, so check availability first.
    devices = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    findings = list(dict.fromkeys(map(_check_gpu, devices)))
    if not any(state == "ok" for state, _ in findings) and (old := _old_driver(torch.version.cuda)):
        yield "FAIL", old
    elif findings:
        yield from findings
    elif torch.backends.mps.is_available():
        yield "ok", "Apple's GPU, through MPS"
    elif visible_gpus():
        hint = "Check it with nvidia-smi." if torch.version.cuda else "Install a CUDA build."
        yield "FAIL", f"there is one, but torch {torch.__version__} cannot use it. {hint}"
    elif study.settings.jobs.needs_gpu and not shutil.which("sbatch"):
        yield "FAIL", f"none, and scale {study.settings.scale} needs one"
    else:
        yield "note", "none on this machine"


def disk(study: Study) -> Iterator[Finding]:
    site, left = study.site, Disk(jobs_left(study, ()), study)
    here, on_cluster = (left.kept + left.policies + left.working(cluster).total for cluster in (False, True))
    for folder in dict.fromkeys([site.results, site.data]):
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        free = shutil.disk_usage(existing).free
        needs = f"{size(here)} needed on this machine, and {size(on_cluster)} under the SLURM profile"
        short_on_cluster = free <= on_cluster and shutil.which("sbatch")
        yield (
            "FAIL" if free <= here else "note" if short_on_cluster else "ok",
            f"{size(free)} free for {folder}; {needs}",
        )
    own = {side_path(site, path, "resume") for path in jobs_of_all_studies(study.settings)}
    others = [path.parent for path in (site.results / "resume").rglob("state.safetensors") if path.parent not in own]
    if others:
        yield "note", f"{len(others)} unfinished jobs of other settings keep resume state, such as {others[0]}"


def slurm(study: Study) -> Iterator[Finding]:
    if not shutil.which("scontrol"):
        yield "note", "not installed; only the SLURM profile needs it"
        return
    cluster, partitions = study.settings.cluster, Partitions()
    if not (found := partitions.names):
        yield "note", "installed, but scontrol gets no answer; only the SLURM profile needs it"
        return
    named = ",".join(filter(None, (cluster.partition, cluster.gpu_partition))).split(",")
    if unknown := [name for name in named if name and name not in found]:
        yield "FAIL", f"there is no partition {unknown[0]}; there are {', '.join(found)}"
        return
    yield "ok", f"partitions {', '.join(found)}"
    if partitions.min_job_age <= _LONGEST_POLL:
        advice = "Add `--slurm-status-command sacct` if the cluster has accounting, or else ask for MinJobAge=300."
        lost = f"squeue may forget a job between two checks, which are up to {_LONGEST_POLL} s apart"
        yield "note", f"MinJobAge is {partitions.min_job_age} s, so {lost}, and Snakemake would wait for ever. {advice}"
    most = 1e6 * partitions.limits(cluster.gpu_partition or cluster.partition, gpu=True).mem_mb
    left = (job for job in jobs_left(study, ()) if job.rule in TRAINING_RULES)
    groups = {group[0]: group for group in as_scheduled(left, study, capacity(study.settings, cluster=True))}
    needs = {job: Placement(study.settings, True, groups.__getitem__).memory_bytes(job) for job in groups}
    if large := [job for job in needs if needs[job] > most]:
        largest = max(large, key=needs.__getitem__)
        example, others = f"{size(needs[largest])} for {largest.name}", len(groups[largest]) - 1
        example += f" and {counted(others, 'other run')} in its job. Lower jobs.runs_per_job." if others else ""
        yield "note", f"{len(large):,} jobs may need more memory than the partition's {size(most)}, such as {example}"


def _require_gpu(settings: Settings) -> None:
    import torch

    if settings.compute.device == "cpu":
        raise UserError("compute.device is cpu, so there is no GPU to try. Set it to auto.")
    if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
        if visible_gpus():
            raise UserError(f"torch {torch.__version__} cannot use this machine's GPU. `atari-pb doctor` says why.")
        raise UserError("There is no GPU on this machine. `atari-pb plan --gpu NAME` estimates hours without one.")


def main(options: Namespace) -> None:
    if options.seconds is not None and not (options.gpu and 0 < options.seconds <= 3600):
        raise UserError("--seconds goes with --gpu, and must be above 0 and at most 3600.")
    if options.gpu:  # default to the paper scale, since the demo's network would leave a GPU idle
        _require_gpu(settings := settings_from(options, default_scale="paper"))
        from atari_pb.cli.gpu_trial import try_gpu

        sys.exit(0 if try_gpu(settings, options.seconds or 90) else 1)
    study = Study(settings_from(options))
    print(f"For scale {study.settings.scale}:")
    failed = False
    checks = {
        "packages": packages,
        "ROMs": roms,
        "sources": sources,
        "engines": engines,
        "GPU": gpu,
        "disk": disk,
        "SLURM": slurm,
    }
    for name, check in checks.items():
        try:
            findings = list(check(study))
        except (ImportError, UserError) as error:
            findings = [("FAIL", str(error))]
        for state, text in findings:
            failed |= state == "FAIL"
            print(f"{state:<5} {name + ':':<10}{text}")
    sys.exit(1 if failed else 0)
