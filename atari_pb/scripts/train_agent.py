"""Train Rainbow end to end in one game, logging its experience."""

from atari_pb.files import sha256_of
from atari_pb.scripts.job import Invocation, run
from atari_pb.seeding import derive_seed
from atari_pb.specs.jobs import AgentSpec


def main(job: Invocation) -> None:
    from atari_pb.models.backbones import seeded_backbone
    from atari_pb.scenarios.rainbow.agent import RainbowAgent
    from atari_pb.scenarios.rainbow.agent_file import save_agent
    from atari_pb.scenarios.rainbow.recorder import Recorder
    from atari_pb.scenarios.rainbow.trainer import train_online
    from atari_pb.scripts.training import board_of, hardware_of, resume_of
    from atari_pb.suites.atari.environment import AtariEnv

    spec, hardware = job.spec(AgentSpec), hardware_of(job)
    env = AtariEnv.from_spec(spec.emulator, job.site.roms)
    seed = derive_seed(spec.role, spec.emulator.game, spec.emulator.mode, spec.run)
    agent = RainbowAgent(
        seeded_backbone(spec.model.backbone, seed),
        env.actions,
        frozen=False,
        model=spec.model,
        settings=spec.rainbow,
        augmentation=spec.augmentation,
        seed=seed,
        hardware=hardware,
    )
    origin = {"kind": spec.role, "rom_sha256": sha256_of(env.rom)}
    recorder = Recorder(job.output, spec.emulator.game, spec.log_from, spec.rows, origin)
    resume = resume_of(job, [])
    curve = train_online(agent, env, resume, board_of(job), recorder)
    details = {"settings": job.settings, "curve": curve, "rom_sha256": origin["rom_sha256"], **hardware.describe()}
    save_agent(job.output, agent.target_backbone, agent.target_head, **details)
    resume.discard()


if __name__ == "__main__":
    run(main)
