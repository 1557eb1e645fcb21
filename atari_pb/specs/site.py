"""The settings that say where and how work is done. None of them is hashed into file names."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from atari_pb.catalogue.layouts import AGENTS_LAYOUT, EPISODE_LAYOUTS, LAYOUTS
from atari_pb.specs.environments import Tried
from atari_pb.specs.fields import Amount, Count, Duration, Few, Maybe, Natural, Section, Several, one_of


def is_folder(location: str) -> bool:
    return "://" not in location or location.lower().startswith("file://")


def _has_checkpoints(layout: object) -> object:
    if str(layout).lower() in (*EPISODE_LAYOUTS, AGENTS_LAYOUT):
        raise ValueError("this layout is not a copy of DQN Replay. Name it under `datasets`, and then in data.origin")
    return layout


def _switch_or_auto(value: object) -> object:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("should be auto, true or false") from None


def auto_as_nothing(value: object) -> object:
    return None if str(value).strip().lower() == "auto" else value


CACHE_SHARE = 0.5
"""The fraction of GPU memory that `cache_device_gb: auto` fills. The rest holds weights, activations and graphs."""


class Source(Section):
    layout: Annotated[str, one_of("layout", LAYOUTS), BeforeValidator(_has_checkpoints)]
    location: str

    @property
    def is_folder(self) -> bool:
        return is_folder(self.location)


class Network(Section):
    sources: Several[Source]
    """[Download sources](data.md), each a `layout` and a `location`. Each game comes from the first that has it."""
    retries: Natural
    """The number of retries of a failed request."""
    backoff_seconds: Amount
    """The wait after the first failure. It doubles each time."""
    timeout_seconds: Duration
    """How long to wait for a server's response."""


class Compute(Section):
    device: Annotated[str, one_of("device", ("auto", "cpu", "cuda", "mps"))] = "auto"
    """`auto`, `cuda`, `mps` or `cpu`."""
    precision: Annotated[str, one_of("precision", ("auto", "fp32", "bf16", "fp16"))] = "auto"
    """`bf16`, `fp16` or `fp32`. `auto` is 16-bit on CUDA, and [usually](machines.md#settings) `fp32` elsewhere."""
    channels_last: Annotated[bool | Literal["auto"], BeforeValidator(_switch_or_auto)] = "auto"
    """Whether to use channels-last memory. `auto` times it on CUDA, and uses it on a CPU for a frozen timm model."""
    fused_optimiser: bool = True
    """Whether AdamW runs as one kernel."""
    compile: Annotated[bool | Literal["auto"], BeforeValidator(_switch_or_auto)] = "auto"
    """Whether the backbone is compiled. `auto` compiles it in [long jobs on a GPU](machines.md#compiling)."""
    cuda_graphs: bool = False
    """Whether an update of Rainbow, or of offline BC on a frozen encoder, is launched as one CUDA graph."""
    prefetch: Few = 2
    """The number of batches that are prefetched when training on a GPU, each by its own thread."""
    micro_batch: Maybe[Count] = None
    """The most frame stacks in one backward pass, or empty for the whole batch. The gradient is unchanged."""
    unpack_gb: Amount = 1.0
    """Data up to this size is decompressed into memory once."""
    cache_device_gb: Annotated[Maybe[Amount], BeforeValidator(auto_as_nothing)] = None
    """GPU memory for a job's frames, replay and cached features. `auto` is half of the job's share of the GPU."""
    cache_memory_gb: Amount = 8.0
    """Host memory for cached features (stored views) that do not fit on the GPU. The rest goes to disk."""
    cache_limit_gb: Amount = 20.0
    """The size limit on one job's cached features, for a user-supplied network. A job that needs more is refused."""
    save_every_minutes: Duration = 10.0
    """How often a job saves its resume state."""
    keep_policies: bool = False
    """Whether runs keep their policies, for `load_policy` and `atari-pb watch`."""


class Extras(Section):
    """Inputs that some scripts need besides their spec, and that do not affect their result."""

    file: Path | None = None
    """The user's objective, fine-tuning method or weights."""
    code: Path | None = None
    """The file with the user's function that builds the backbone."""
    scenario: str = ""
    group: dict[Path, dict[str, Any]] = {}  # noqa: RUF012
    """For each other run in the job's group, the fields in which its spec differs from the job's."""
    checks: int = 1
    keep: dict[str, float] = {}  # noqa: RUF012
    """The epoch of each intermediate encoder that pre-training saves, by file name."""
    processes: int = 1
    nodes: int = 1
    network: Network | None = None
    study: str = ""
    warnings: tuple[str, ...] = ()
    """Warnings to show on the report's page."""
    dataset: str = ""
    """The entry of `datasets` that the job belongs to."""
    location: str = ""
    behaviour: Path | None = None
    """The file that records how the user's network, objective or policy behaved when the job was planned."""
    trained: bool = False
    """Whether the `behaviour` file also covers the network's behaviour in training."""


class Site(Section):
    """The folders, compute settings and environments that every job needs besides its spec."""

    results: Path
    data: Path
    roms: Path | None
    compute: Compute
    environments: dict[str, Tried] = Field(default={}, exclude_if=lambda tried: not tried)
