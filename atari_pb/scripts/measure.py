"""Score a policy that is not trained in this job: random, a teacher, each held action, or a stored agent."""

from atari_pb.files import sha256_of
from atari_pb.scenarios.evaluator import Episode, Policy, mean_score, play
from atari_pb.scenarios.run_file import write_run
from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import ReferenceSpec
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.atari.teachers import TEACHERS


def holding(action: int) -> Policy:
    return lambda stacks, envs: [action] * len(envs)


def main(job: Invocation) -> None:
    spec, job.device = job.spec(ReferenceSpec), "cpu"
    env = AtariEnv.from_spec(spec.emulator, job.site.roms)
    details: dict[str, object] = {"settings": job.settings, "rom_sha256": sha256_of(env.rom)}

    def score(policy: Policy, epsilon: float = spec.play.epsilon) -> list[Episode]:
        settings = spec.play.model_copy(update={"epsilon": epsilon})
        return play(policy, spec.emulator, settings, (spec.policy, spec.agent), job.site.roms)

    if spec.policy == "random":
        episodes = score(holding(env.actions[0]), epsilon=1.0)
    elif spec.policy == "teacher":
        episodes = score(lambda stacks, envs: [TEACHERS[env.game.name](each.ale) for each in envs])
    elif spec.policy == "held_actions":
        played = {action: score(holding(action)) for action in env.actions}
        means = {action: mean_score(episodes) for action, episodes in played.items()}
        best = max(means, key=means.__getitem__)
        episodes, details = played[best], details | {"best_action": best, "score_by_action": means}
    else:
        from atari_pb.scenarios.rainbow.agent_file import load_agent_policy
        from atari_pb.scripts.training import hardware_of

        episodes = score(load_agent_policy(job.inputs["agent"][0], hardware_of(job)))
    write_run(job.output, episodes, **details)


if __name__ == "__main__":
    run(main)
