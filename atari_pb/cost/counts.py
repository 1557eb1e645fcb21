"""The bytes and FLOP that a job needs, counted from its spec."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.base import Cost, Footprint
from atari_pb.scenarios.offline_bc import HELD_OUT_STACKS, CloningSpec
from atari_pb.scenarios.open_data import LogSpec, PlayerSpec, ReplaySpec, StartsSpec
from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.specs.jobs import EmulatorSpec, EncoderSpec, RunSpec
from atari_pb.specs.site import Compute
from atari_pb.specs.sizes import DIAGNOSED_STACKS, TRAINED_BYTES, backbone_of, cache_bytes, head_parameters
from atari_pb.study.jobs import Job
from atari_pb.suites import TASKS, suite_of

SLICE_BYTES = 350
"""The compressed bytes per transition of a visually busy game."""
_PROCESS_BYTES = 5e9  # an allowance for Python, torch, CUDA and the batches that are read ahead
_PLAYER_STEP, _LOGGED_STEP, _REPLAYED_STEP = 0.9, 1.8, 1.1  # time per step relative to a bare emulator step

# The cost of one training window, in forward passes of the backbone. A pass with gradients counts as three.
# A transformer's cost is counted relative to ResNet-50.
_PASSES: dict[str, Callable[[dict[str, Any]], float]] = {
    "MAE": lambda options: 3.7,
    "SiamMAE": lambda options: 7.4,
    "R3M": lambda options: 5,
    "SPR": lambda options: 3 + options["steps"],
    "SPRIDM": lambda options: 3 + 4 * options["steps"],
    "DT": lambda options: 3.1 * options["steps"],
    "ResidualATC": lambda options: 4 * options["sequence"],
    "EpisodeContrast": lambda options: 3 * options["sequence"],
    "CPC": lambda options: 3 * (options["warm_up"] + options["gaps"] + 1),
    "STDIM": lambda options: 4.4,
    **dict.fromkeys(("BC", "TemporalVAE", "PixelControl"), lambda options: 3),
    **dict.fromkeys(("CURL", "ATC", "CQLM", "CQLD"), lambda options: 4),
}
_USUAL_PASSES = 6  # two frame stacks with gradients, as in inverse models; also assumed for a user's objective


def passes_per_window(spec: EncoderSpec) -> float:
    known = None if spec.code else _PASSES.get(spec.objective.rpartition(":")[2])
    return known(spec.options) if known else _USUAL_PASSES


def rows_of(job: Job, role: str = "slices") -> int:
    return sum(getattr(parent.spec, "rows", 0) for parent in job.inputs.get(role, ()))


def frame_bytes(job: Job) -> int:
    """The size of one of a run's frames, unpacked. Other jobs give 0."""
    spec = job.trained
    return math.prod(TASKS[spec.emulator.game].observations.frame_shape) if isinstance(spec, RunSpec) else 0


def slice_bytes(job: Job) -> float:
    """Estimate a slice's compressed size. Rendered scenes shrink to about a third, and Atari frames much further."""
    return getattr(job.spec, "rows", 0) * (frame_bytes(job) / 3 or SLICE_BYTES)


def windows_of(job: Job, spec: EncoderSpec) -> float:
    """Return the number of windows that a job trains on, or 0 for a checkpoint that a longer pre-training saves."""
    if spec.updates:
        return spec.updates * spec.training.batch_size
    epochs = min(spec.training.epochs, spec.training.stop_epoch or math.inf)
    return 0 if "full_run" in job.inputs else rows_of(job) * epochs


def footprint(job: Job) -> Footprint:
    spec = job.trained
    if isinstance(spec, RunSpec):
        needs, apart = SCENARIOS[spec.step].footprint(spec, rows := rows_of(job)), getattr(spec.model, "apart", 0)
        if apart and needs.cache and isinstance(spec, CloningSpec) and spec.augmentation.is_off:
            frames = min(rows, apart * spec.training.cloned(rows))  # stacks overlap, and each frame is cached once
            return replace(needs, cache=cache_bytes(spec.model, frames) // apart)
        return needs
    if isinstance(spec, AgentSpec):
        return spec.rainbow.footprint(spec.model, spec.emulator.game, frozen=False)
    if isinstance(spec, EncoderSpec) and "full_run" not in job.inputs:
        # Assume ATC's size: a predictor per game, plus moving averages and a second copy of the backbone.
        games = len({parent.path.parent for parent in job.inputs["slices"]})
        weights = backbone_of(spec.model).parameters + head_parameters(spec.model, spec.model.latent, games)
        return Footprint(state=round(1.5 * TRAINED_BYTES * weights))
    return Footprint()


def cache_of(jobs: Iterable[Job]) -> int:
    """Return the bytes of the cached views of the runs in one job."""
    return sum(footprint(job).cache for job in {shared_work(job) or job: job for job in jobs}.values())


def memory_bytes(jobs: Sequence[Job], compute: Compute, processes: int = 1) -> float:
    """Return the memory per node needed to train `jobs` together. The node's processes share one copy of the data."""
    states = 2 * sum(footprint(job).state for job in jobs)  # loading a saved state makes a second copy
    own = _PROCESS_BYTES + states + min(cache_of(jobs), compute.cache_memory_gb * 1e9)
    slices = {piece for job in jobs for role in ("slices", "held_out") for piece in job.inputs.get(role, ())}
    return sum(map(slice_bytes, slices)) + processes * own


def in_atari_steps(cost: Cost, emulator: EmulatorSpec) -> Cost:
    """Convert a simulator's steps to Atari steps of equal duration, because machines are timed on Atari."""
    return replace(cost, env_steps=cost.env_steps * suite_of(emulator.game).step_cost(emulator))


def open_data_steps(job: Job) -> float:
    """Return an open-data job's time on one core, in units of one bare emulator step. Other jobs give 0."""
    spec = job.spec
    if isinstance(spec, PlayerSpec):
        return _PLAYER_STEP * spec.ppo.steps
    if isinstance(spec, LogSpec):
        return _LOGGED_STEP * spec.rows
    return _REPLAYED_STEP * spec.rows if isinstance(spec, ReplaySpec | StartsSpec) else 0


def training_cost(job: Job) -> Cost | None:
    """The cost of a job's training, as if it shared no work."""
    spec = job.trained
    if isinstance(spec, RunSpec):
        cost = SCENARIOS[spec.step].cost(spec, rows_of(job))
        diagnosed = min(rows_of(job), DIAGNOSED_STACKS) + min(rows_of(job, "held_out"), HELD_OUT_STACKS)
        return in_atari_steps(replace(cost, forward=cost.forward + diagnosed), spec.emulator)
    if isinstance(spec, AgentSpec):
        return spec.rainbow.cost(frozen=False)
    if isinstance(spec, EncoderSpec):
        windows = windows_of(job, spec)
        return Cost(windows * passes_per_window(spec), 0, windows / spec.training.batch_size)
    return None


def shared_work(job: Job) -> object:
    """Return a key that is equal for runs that share forward passes and a cache, or None if the run shares none."""
    if not (isinstance(spec := job.spec, RunSpec) and SCENARIOS[job.rule].shares_work(spec)):
        return None
    return spec.encoder, spec.emulator, job.inputs["slices"], repr(dict(spec)["training"])
