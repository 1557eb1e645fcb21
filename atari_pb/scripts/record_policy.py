"""Record a slice from a user's policy, or from a DQN checkpoint."""

from atari_pb.data.quality import add_warnings, check_quality
from atari_pb.scenarios.players import seed_libraries
from atari_pb.scripts.job import Invocation
from atari_pb.scripts.player import dqn_player, user_player
from atari_pb.specs.datasets import PolicySpec
from atari_pb.suites.recording import record
from atari_pb.user_code.loading import neighbours_importable


def main(job: Invocation) -> None:
    spec, job.device, behaviour = job.spec(PolicySpec), "cpu", None
    if spec.player.function is None:
        agent, source = dqn_player(job, spec.player, spec.emulator.game)
        writer = record(spec, "policy", lambda env, stack, last: agent.act(stack, last is None), job.site.roms)
    else:
        player, behaviour = user_player(job, spec.player, spec.emulator, spec.run, spec.checkpoint)
        source = f"{job.extras.file}:{spec.player.function}"
        seed_libraries("policy", spec.emulator.game, spec.emulator.mode, spec.run, spec.checkpoint)
        with neighbours_importable(job.extras.file):
            writer = record(spec, "policy", lambda env, stack, last: player.act(stack, last is None), job.site.roms)
        add_warnings(writer, player.minimal.warnings() if player.minimal else ())
    writer.origin |= {"kind": "dataset", "source": source}
    check_quality(writer)
    writer.save(job.output, settings=job.settings, behaviour=behaviour)
