"""Learn a policy for one task on one encoder, in any scenario, and play."""

from atari_pb.scenarios import SCENARIOS
from atari_pb.scripts.job import Invocation, run
from atari_pb.study.jobs import policy_path, trained_encoder_path
from atari_pb.suites import suite_of


def main(job: Invocation) -> None:
    from atari_pb.models.fingerprint import save_network
    from atari_pb.scenarios.fine_tune import fine_tune
    from atari_pb.scenarios.policy_file import save_policy, sizes
    from atari_pb.scenarios.run_file import write_run

    scenario, workspace = SCENARIOS[job.extras.scenario], job.workspace()
    spec, (backbone, encoder), slices = job.spec(scenario.spec), job.encoder(), job.slices()
    result = fine_tune(spec, backbone, slices, workspace, encoder)
    policy, game = result.policy, spec.emulator.game
    if scenario.leaves_encoder and spec.trains_backbone:
        save_network(trained_encoder_path(job.output), policy.backbone, encoder, settings=job.settings)
    if workspace.compute.keep_policies:
        save_policy(policy_path(job.output), spec, policy)
    write_run(
        job.output,
        result.episodes,
        curve=result.curve,
        slices=[piece.summary() for piece in slices],
        settings=job.settings,
        encoder={"sha256": encoder["sha256"], "layouts": encoder.get("layouts", {})},
        sizes=sizes(policy.backbone, policy.head, policy.observations),
        **suite_of(game).provenance(game, workspace.roms),
        **workspace.hardware.describe(),
    )
    workspace.resume().discard()


if __name__ == "__main__":
    run(main)
