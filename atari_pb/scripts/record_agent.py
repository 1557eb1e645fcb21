"""Train an agent in any online scenario, and record a slice with it."""

from atari_pb.scenarios.recording import record_agent
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import RecordSpec


def main(job: Invocation) -> None:
    (backbone, encoder), workspace = job.encoder(), job.workspace()
    record_agent(job.spec(RecordSpec), backbone, workspace, encoder).save(job.output, settings=job.settings)
    workspace.resume().discard()
