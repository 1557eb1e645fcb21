"""Pre-train one encoder, through torchrun if it has several GPUs."""

import os
from functools import partial
from pathlib import Path

from atari_pb.catalogue import ENCODERS
from atari_pb.files import Header, write_bytes
from atari_pb.progress import log
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.training.launch import launch


def _kept_path(job: Invocation, name: str) -> Path:
    return job.output.parent / "kept" / name


def main(job: Invocation) -> None:
    if (kept := _kept_path(job, job.output.name)).exists():
        kept.replace(job.output)
    elif not job.inputs.get("slices") and (shipped := ENCODERS / job.output.name).exists():
        log("This baseline's encoder comes with the package, so it is copied.")
        write_bytes(job.output, shipped.read_bytes())
    elif job.extras.processes * job.extras.nodes > 1 and "LOCAL_RANK" not in os.environ:
        launch(job.extras.processes, job.extras.nodes)
    else:
        train(job)


def train(job: Invocation) -> None:
    from atari_pb.training.guards import objective_behaviour
    from atari_pb.training.pretrain import Pretrained, pretrain
    from atari_pb.training.processes import join_processes

    spec, file, slices = job.spec(EncoderSpec), job.extras.file, job.slices()
    start = job.encoder("start") if spec.start else None
    own: Header = {"source": None}
    if file and spec.code:
        own = {"source": job.unchanged_source(spec.code, file)}
        if job.extras.behaviour:
            job.check_behaviour(objective_behaviour(file, spec, min(piece.game for piece in slices)), file)
    keep = {
        epoch: partial(Pretrained.save, path=_kept_path(job, name), **own) for name, epoch in job.extras.keep.items()
    }
    with join_processes(job.site.compute) as (processes, hardware):
        workspace = job.workspace(hardware)
        encoder = pretrain(
            spec,
            slices,
            workspace,
            held_out=job.slices("held_out"),
            file=file,
            start=start,
            checks=job.extras.checks,
            keep=keep,
            processes=processes,
        )
        if processes.rank == 0:
            encoder.save(job.output, **own)
            workspace.resume().discard()
