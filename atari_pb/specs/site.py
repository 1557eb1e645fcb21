"""The settings that say where and how work is done. None of them goes into a file's name."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from atari_pb.catalogue.layouts import AGENTS_LAYOUT, EPISODE_LAYOUTS, LAYOUTS
from atari_pb.specs.fields import Amount, Count, Duration, Few, Maybe, Natural, Section, Several, one_of


def is_folder(location: str) -> bool:
    return "://" not in location or location.lower().startswith("file://")


def _has_checkpoints(layout: object) -> object:
    if str(layout).lower() in (*EPISODE_LAYOUTS, AGENTS_LAYOUT):
        raise ValueError("such data is no mirror of DQN Replay. Name it under `datasets`, and then in data.origin")
    return layout


def _switch_or_auto(value: object) -> object:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("should be auto, true or false") from None


class Source(Section):
    layout: Annotated[str, one_of("layout", LAYOUTS), BeforeValidator(_has_checkpoints)]
    location: str

    @property
    def is_folder(self) -> bool:
        return is_folder(self.location)


class Network(Section):
    sources: Several[Source]
    retries: Natural
    backoff_seconds: Amount
    timeout_seconds: Duration


class Compute(Section):
    device: Annotated[str, one_of("device", ("auto", "cpu", "cuda", "mps"))] = "auto"
    precision: Annotated[str, one_of("precision", ("auto", "fp32", "bf16", "fp16"))] = "auto"
    channels_last: Annotated[bool | Literal["auto"], BeforeValidator(_switch_or_auto)] = "auto"
    fused_optimiser: bool = True
    compile: bool = False
    cuda_graphs: bool = False
    prefetch: Few = 2
    micro_batch: Maybe[Count] = None
    unpack_gb: Amount = 1.0
    cache_device_gb: Amount = 8.0
    cache_memory_gb: Amount = 8.0
    save_every_minutes: Duration = 10.0
    keep_policies: bool = False


class Extras(Section):
    """What some scripts need beyond their spec, and their result does not depend on."""

    file: Path | None = None
    """The user's objective or weights."""
    code: Path | None = None
    """The file with the user's function that builds the backbone."""
    scenario: str = ""
    companions: dict[str, int] = {}  # noqa: RUF012
    """By the name of its file, the seed of each other run that this job trains."""
    checks: int = 1
    keep: dict[str, float] = {}  # noqa: RUF012
    """By the name of its file, the epoch of each encoder that pre-training leaves on its way."""
    processes: int = 1
    nodes: int = 1
    network: Network | None = None
    needs: dict[str, list[tuple[int, ...]]] = {}  # noqa: RUF012
    dataset: str = ""
    """The entry of `datasets` that the job belongs to."""
    location: str = ""
    loaded: dict[str, str] = {}  # noqa: RUF012
    """The files that a user's policy is known to read, and their hashes when the job was planned."""


class Site(Section):
    """What a job must know beyond its spec."""

    results: Path
    data: Path
    roms: Path | None
    compute: Compute
