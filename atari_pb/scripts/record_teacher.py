"""Record a slice from a scripted teacher."""

from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import TeacherSpec
from atari_pb.suites.recording import record_teacher


def main(job: Invocation) -> None:
    job.device = "cpu"
    record_teacher(job.spec(TeacherSpec), job.site.roms).save(job.output, settings=job.settings)
