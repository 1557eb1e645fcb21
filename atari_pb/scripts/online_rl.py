"""Train Rainbow in one game on one encoder, and play."""

from atari_pb.scripts.job import Invocation, run
from atari_pb.seeding import derive_seed
from atari_pb.specs.jobs import RainbowSpec


def main(job: Invocation) -> None:
    from atari_pb.scenarios.evaluator import play
    from atari_pb.scenarios.networks import greedy
    from atari_pb.scenarios.rainbow.agent import RainbowAgent
    from atari_pb.scenarios.rainbow.trainer import train_online
    from atari_pb.scenarios.run_file import write_run
    from atari_pb.scripts.training import board_of, encoder_of, hardware_of, resume_of, run_details
    from atari_pb.suites.atari.environment import AtariEnv

    spec, hardware = job.spec(RainbowSpec), hardware_of(job)
    backbone, encoder = encoder_of(job)
    env = AtariEnv.from_spec(spec.emulator, job.site.roms)
    agent = RainbowAgent(
        backbone,
        env.actions,
        frozen=spec.frozen,
        model=spec.model,
        settings=spec.training,
        augmentation=spec.augmentation,
        seed=derive_seed("online_rl", spec.emulator.game, spec.emulator.mode, spec.seed),
        hardware=hardware,
        spill_folder=job.site.data / "resume",
    )
    resume = resume_of(job, [encoder["sha256"]])
    curve = train_online(agent, env, resume, board_of(job))
    episodes = play(
        greedy(agent.values, hardware), spec.emulator, spec.play, ("online_rl", spec.seed), job.site.roms, job.threads
    )
    write_run(job.output, episodes, curve=curve, **run_details(job, spec, encoder, hardware))
    resume.discard()


if __name__ == "__main__":
    run(main)
