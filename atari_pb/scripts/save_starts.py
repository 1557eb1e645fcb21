"""Replay a log of actions, and keep the states that evaluation segments start from."""

from atari_pb.scenarios.open_data import StartsSpec
from atari_pb.scenarios.open_data.starts import Starts
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    spec, job.device = job.spec(StartsSpec), "cpu"
    Starts.of(job.action_log(spec.log), spec.count, job.site.roms).save(job.output, job.settings)
