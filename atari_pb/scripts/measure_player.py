"""Score a data set's demonstrator: a user's policy, or a DQN checkpoint."""

from atari_pb.scenarios.players import seed_libraries
from atari_pb.scenarios.reference import measure, measure_in_turn
from atari_pb.scenarios.run_file import write_run
from atari_pb.scripts.job import Invocation
from atari_pb.scripts.player import dqn_player, user_player
from atari_pb.specs.datasets import PlayerReferenceSpec
from atari_pb.user_code.loading import neighbours_importable


def main(job: Invocation) -> None:
    spec, job.device = job.spec(PlayerReferenceSpec), "cpu"
    if spec.player.function is None:
        agent, _ = dqn_player(job, spec.player, spec.emulator.game, job.workspace().hardware.device)
        episodes, details = measure(spec, job.site.roms, agent)
    else:
        player, _ = user_player(job, spec.player, spec.emulator, spec.run, "last")
        seed_libraries("play", spec.emulator.game, spec.emulator.mode, spec.run)
        with neighbours_importable(job.extras.file):
            episodes, details = measure_in_turn(spec, player.act, job.site.roms)
    write_run(job.output, episodes, **details)
