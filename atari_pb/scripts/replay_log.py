"""Make a slice from a log of actions."""

from atari_pb.scenarios.open_data import ReplaySpec
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    spec, job.device = job.spec(ReplaySpec), "cpu"
    job.action_log(spec.log).replay(spec.rows, job.site.roms).save(job.output, settings=job.settings)
