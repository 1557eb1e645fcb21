"""Train PPO in one game on one encoder, with or without online ATC, and play."""

from atari_pb.scripts.job import Invocation, run
from atari_pb.seeding import derive_seed, stream
from atari_pb.specs.jobs import PPOSpec
from atari_pb.study.jobs import trained_encoder_path


def main(job: Invocation) -> None:
    from atari_pb.models.encoder_file import save_encoder
    from atari_pb.scenarios.evaluator import play
    from atari_pb.scenarios.ppo.agent import PPOAgent
    from atari_pb.scenarios.ppo.online_atc import OnlineATC
    from atari_pb.scenarios.ppo.trainer import train_on_policy
    from atari_pb.scenarios.run_file import write_run
    from atari_pb.scripts.training import board_of, encoder_of, hardware_of, resume_of, run_details
    from atari_pb.suites.atari.environment import AtariEnv
    from atari_pb.suites.vector_env import VectorEnv

    spec, hardware = job.spec(PPOSpec), hardware_of(job)
    backbone, encoder = encoder_of(job)
    envs = [AtariEnv.from_spec(spec.emulator, job.site.roms) for _ in range(spec.training.environments)]
    seed = derive_seed("online_ppo", spec.emulator.game, spec.emulator.mode, spec.seed)
    agent = PPOAgent(
        backbone,
        envs[0].actions,
        frozen=spec.frozen,
        model=spec.model,
        settings=spec.training,
        seed=seed,
        hardware=hardware,
    )
    atc = None
    if spec.contrast is not None:
        atc = OnlineATC(
            backbone,
            spec.emulator.game,
            model=spec.model,
            settings=spec.contrast,
            ppo=spec.training,
            augmentation=spec.augmentation,
            seed=seed,
            hardware=hardware,
        )
    resume = resume_of(job, [encoder["sha256"]])
    with VectorEnv(envs, job.threads) as vector_env:
        curve = train_on_policy(agent, vector_env, atc, resume, board_of(job))
    if atc is not None or not spec.frozen:
        save_encoder(
            trained_encoder_path(job.output), backbone.state_dict(), encoder["backbone"], settings=job.settings
        )
    rng = stream("play", seed)
    episodes = play(
        lambda stacks, envs: (agent.act(stacks, rng)[1] + agent.actions.start).tolist(),
        spec.emulator,
        spec.play,
        ("online_ppo", spec.seed),
        job.site.roms,
        job.threads,
    )
    write_run(job.output, episodes, curve=curve, **run_details(job, spec, encoder, hardware))
    resume.discard()


if __name__ == "__main__":
    run(main)
