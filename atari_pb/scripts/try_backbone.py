"""Check that an objective can train a user's backbone, before any costly job starts."""

from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import TrialSpec
from atari_pb.training.guards import try_backbone


def main(job: Invocation) -> None:
    trial = job.spec(TrialSpec)
    try_backbone(
        trial.encoder,
        trial.games,
        job.extras.file,
        job.encoder("start").network,
        job.site.compute,
        job.extras.processes,
    )
    write_json(job.output, job.settings)
