"""Write an untrained encoder."""

from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.encoder_file import save_encoder
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import UntrainedSpec
from atari_pb.suites import DEFAULT_OBSERVATIONS


def main(job: Invocation) -> None:
    spec = job.spec(UntrainedSpec)
    observations = spec.observations or DEFAULT_OBSERVATIONS
    weights = seeded_backbone(spec.backbone, observations, spec.seed).state_dict()
    save_encoder(job.output, weights, spec.backbone, observations, settings=job.settings)
