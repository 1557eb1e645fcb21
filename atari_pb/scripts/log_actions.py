"""Roll out one checkpoint of a demonstrator, and log its actions."""

from atari_pb.scenarios.open_data import LogSpec
from atari_pb.scenarios.open_data.action_log import log_actions
from atari_pb.scenarios.open_data.player import Player
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    spec, job.device = job.spec(LogSpec), "cpu"
    log_actions(spec, Player(job.inputs["player"][0], spec), job.site.roms).save(job.output)
