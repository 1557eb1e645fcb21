"""The settings that say where and how work is done. None of them goes into a file's name."""

from pathlib import Path
from typing import Annotated

from atari_pb.catalogue.layouts import LAYOUTS
from atari_pb.specs.fields import Amount, Count, Duration, Few, Maybe, Natural, Section, Several, one_of


class Source(Section):
    layout: Annotated[str, one_of("layout", LAYOUTS)]
    location: str

    @property
    def is_folder(self) -> bool:
        return "://" not in self.location or self.location.lower().startswith("file://")


class Network(Section):
    sources: Several[Source]
    retries: Natural
    backoff_seconds: Amount
    timeout_seconds: Duration


class Compute(Section):
    device: Annotated[str, one_of("device", ("auto", "cpu", "cuda", "mps"))] = "auto"
    precision: Annotated[str, one_of("precision", ("auto", "fp32", "bf16", "fp16"))] = "auto"
    channels_last: bool = True
    fused_optimiser: bool = True
    compile: bool = False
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
    """The user's objective, function or weights."""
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


class Site(Section):
    """What a job must know beyond its spec."""

    results: Path
    data: Path
    roms: Path | None
    compute: Compute
