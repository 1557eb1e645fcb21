"""The cost of jobs that run a user-supplied network, from that network's measured FLOP and speed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from atari_pb.config.settings import Settings
from atari_pb.cost.counts import rows_of
from atari_pb.cost.work import PLAY, Work
from atari_pb.errors import UserError
from atari_pb.scenarios.offline_bc import HELD_OUT_STACKS, CloningSpec
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.study.jobs import Job
from atari_pb.user_code.asking import ask

_NEW_FRAMES = 0.75  # new frames per estimated step; below 1 because episodes end early and frames repeat


def _import_of(job: Job) -> Job | None:
    parent = next((job.inputs[role][0] for role in ("encoder", "start") if job.inputs.get(role)), None)
    return job if job.rule == "import_encoder" else parent and _import_of(parent)


def _passes(job: Job, work: Work, apart: int) -> float:
    """Count forward passes, in frame stacks. If `apart` is non-zero, each unaugmented frame is encoded only once."""
    spec, forward = job.trained, work.cost.forward
    if apart and work.kind == PLAY:
        return _NEW_FRAMES * forward / apart
    stored = isinstance(spec, CloningSpec) and spec.training.kept_views and spec.augmentation.is_off
    if apart and forward and stored:
        rows, cloning = rows_of(job), cast("CloningSpec", spec).training
        return min(rows / apart, cloning.cloned(rows)) + min(rows_of(job, "held_out") / apart, HELD_OUT_STACKS)
    return forward


def with_own_networks(
    work: Mapping[Job, Sequence[Work]], settings: Settings, timed: bool, counted: bool = True
) -> dict[Job, list[Work]]:
    """Adjust `work` for user-supplied networks. Measure their speed if `timed`, and count their FLOP if `counted`."""
    found, corrected = dict[str, tuple[int, int, float]](), {job: list(parts) for job, parts in work.items()}
    for job, parts in corrected.items():
        for place, part in enumerate(parts):
            if part.pass_flop and (start := _import_of(job)):
                spec, extras = cast("ForeignSpec", start.spec), start.extras
                if (key := spec.model_dump_json(exclude={"seed"})) not in found:
                    given = extras.code, extras.file, spec, settings.compute if timed else None, settings.jobs.threads
                    try:
                        found[key] = ask("atari_pb.cost.timing:measured_network", *given, counted)
                    except UserError as error:
                        raise UserError(f"The cost of {start.name} is unknown: {error}") from None
                flop, apart, rate = found[key]
                cost = replace(part.cost, forward=_passes(job, part, apart))
                parts[place] = replace(part, cost=cost, pass_flop=flop, flop_a_second=rate)
    return corrected
