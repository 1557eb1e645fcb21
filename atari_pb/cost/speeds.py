"""The file of speeds that `atari-pb doctor --gpu` measures, and the time estimates based on it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from atari_pb.config.settings import Settings
from atari_pb.cost.pace import EmulatorSpeed, Pace
from atari_pb.cost.work import EPISODE_STEPS, Work
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.files import check_stamp, read_json, sealed, stamp, write_json
from atari_pb.machine import visible_gpus
from atari_pb.specs.site import Compute
from atari_pb.specs.sizes import backbone_of

_FORMAT = ("speeds", 2)
_LARGEST_GROWTH = 4
"""Ignore saved speeds if the backbone has over this many times the measured FLOP: small networks leave a GPU idle."""
_NO_EFFECT_ON_SPEED = {"device", "keep_policies", "save_every_minutes"}


class Timing(BaseModel):
    """The work, time and peak memory of one step of one kind of job."""

    work: Work
    seconds: PositiveFloat
    peak_bytes: int


class Speeds(BaseModel):
    device: str
    device_type: str
    precision: str
    date: str
    backbone: str
    compute: dict[str, Any]
    emulator: EmulatorSpeed
    timings: list[Timing] = Field(min_length=1)


def speeds_path(settings: Settings) -> Path:
    return settings.paths.results.expanduser() / "speeds.json"


def speed_settings(compute: Compute) -> dict[str, Any]:
    return compute.model_dump(mode="json", exclude=_NO_EFFECT_ON_SPEED)


def write_speeds(path: Path, speeds: Speeds) -> None:
    write_json(path, sealed(stamp(*_FORMAT) | speeds.model_dump(mode="json")))


def read_speeds(path: Path) -> Speeds:
    try:
        with os_errors_explained():
            check_stamp(path, content := read_json(path), *_FORMAT)
        return Speeds.model_validate(content)
    except ValidationError:
        raise UserError(f"{path} is damaged.") from None
    except UserError as error:  # drop the advice to delete the file, which no job can rebuild
        raise UserError(f"{str(error).partition(' Delete it')[0].removesuffix('.')}.") from None


def _local_gpu_name() -> str | None:
    if not visible_gpus():
        return None
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def measured_pace(path: Path, settings: Settings) -> Pace:
    """Return the pace from a speeds file, scaling each timed kind of job by FLOP and number of updates.

    This needs no GPU, so it works on a login node. A file that does not apply to these settings raises UserError.
    """
    speeds, now = read_speeds(path), speed_settings(settings.compute)
    if settings.compute.device not in ("auto", speeds.device_type):
        raise UserError(f"{path} is from {speeds.device}, and compute.device is {settings.compute.device}.")
    if (here := _local_gpu_name()) not in (None, speeds.device):
        raise UserError(f"{path} is from {speeds.device}, and this machine has {here}.")
    if backbone_of(settings.model).flop > _LARGEST_GROWTH * max(each.work.pass_flop for each in speeds.timings):
        raise UserError(f"{path} was measured with {speeds.backbone}, which is far smaller than this backbone.")
    peak = max(each.peak_bytes for each in speeds.timings)
    basis = [
        f"Hours are for one job at a time on {speeds.device}, downloads aside, with episodes of at most "
        f"{EPISODE_STEPS:,} steps.",
        f"They come from {path}, which `atari-pb doctor --gpu` measured on {speeds.date} with "
        f"{speeds.backbone} in {speeds.precision}. A job took up to {peak / 1e9:.1f} GB there.",
    ]
    if changed := [f"compute.{key}" for key, then in speeds.compute.items() if now.get(key, then) != then]:
        basis.append(f"Changed since then: {', '.join(changed)}. Measure again.")
    fastest = max(each.work.flop / each.seconds for each in speeds.timings)
    emulator = speeds.emulator._replace(cores=min(speeds.emulator.cores, settings.jobs.threads))
    pace = Pace(lambda work: fastest, emulator, basis, on_device=speeds.device_type != "cpu")
    factors = {
        each.work.kind: max(0.0, each.seconds - speeds.emulator.seconds(each.work)) / pace.network_seconds(each.work)
        for each in speeds.timings
    }
    return replace(pace, factors=factors)
