"""Write an untrained encoder."""

from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import UntrainedSpec


def main(job: Invocation) -> None:
    from atari_pb.models.backbones import seeded_backbone
    from atari_pb.models.encoder_file import save_encoder

    spec = job.spec(UntrainedSpec)
    save_encoder(
        job.output, seeded_backbone(spec.backbone, spec.seed).state_dict(), spec.backbone, settings=job.settings
    )


if __name__ == "__main__":
    run(main)
