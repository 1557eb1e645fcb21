"""Pre-train one encoder, through torchrun if it has several GPUs."""

from functools import partial
from pathlib import Path
from typing import Any

from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.training.launch import launch, needs_launch


def _kept_path(job: Invocation, name: str) -> Path:
    return job.output.parent / "kept" / name


def main(job: Invocation) -> None:
    if (kept := _kept_path(job, job.output.name)).exists():
        kept.replace(job.output)
    elif needs_launch(job.extras["processes"], job.extras["nodes"]):
        launch(job.extras["processes"], job.extras["nodes"])
    else:
        train(job)


def train(job: Invocation) -> None:
    from atari_pb.data.windows import open_slices
    from atari_pb.models.encoder_file import save_encoder
    from atari_pb.scripts.training import board_of, resume_of
    from atari_pb.training.learner import Learner
    from atari_pb.training.pretrain import History, pretrain
    from atari_pb.training.processes import join_processes

    spec = job.spec(EncoderSpec)
    slices, held_out = open_slices(job.inputs["slices"]), open_slices(job.inputs.get("held_out", []))
    summaries = [piece.summary() for piece in slices]
    source = job.unchanged_source(spec.code) if spec.code else None
    resume = resume_of(job, [summary["sha256"] for summary in summaries])
    with join_processes(job.site.compute) as (processes, hardware):
        job.device = hardware.describe()["device"]
        learner = Learner(spec, slices, hardware, processes, job.file)

        def save(path: Path, settings: dict[str, Any], history: History) -> None:
            save_encoder(
                path,
                learner.objective.backbone.state_dict(),
                spec.model.backbone,
                settings=settings,
                source=source,
                history=history,
                slices=summaries,
                layouts={summary["game"]: summary["layout"] for summary in summaries if "layout" in summary},
                **hardware.describe(),
            )

        keep = {
            epoch: partial(
                save,
                _kept_path(job, name),
                job.settings | {"training": job.settings["training"] | {"stop_epoch": epoch}},
            )
            for name, epoch in job.extras["keep"].items()
        }
        history = pretrain(
            learner, held_out, checks=job.extras["checks"], keep=keep, resume=resume, board=board_of(job)
        )
        if processes.rank == 0:
            save(job.output, job.settings, history)
            resume.discard()


if __name__ == "__main__":
    run(main)
