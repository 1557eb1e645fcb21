"""Learn a policy for one task on one encoder, in any scenario, and play."""

from dataclasses import replace

from atari_pb.models.fingerprint import save_network
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.fine_tune import fine_tune_together
from atari_pb.scenarios.policy_file import save_policy, sizes
from atari_pb.scenarios.run_file import write_run
from atari_pb.scripts.job import Invocation, record_cost
from atari_pb.study.jobs import policy_path, trained_encoder_path
from atari_pb.study.sharing import waiting_path
from atari_pb.suites import suite_of


def main(job: Invocation) -> None:

    scenario, (backbone, encoder), slices = SCENARIOS[job.extras.scenario], job.encoder(), job.slices()
    companions = [
        replace(job, output=path, settings=job.settings | {"seed": seed})
        for name, seed in job.extras.companions.items()
        if not waiting_path(job.site, path := job.output.with_name(name)).exists()
    ]
    runs = [*companions, job]  # its own comes last, since Snakemake deletes that if the job fails
    specs, workspaces = [each.spec(scenario.spec) for each in runs], [each.workspace() for each in runs]
    # The same encoder may come as a module, a file or a function, and each of those has its own file.
    suffix = job.inputs["encoder"][0].stem.rpartition("-")[2]
    through = {"imported_as": f"foreign-{suffix}"} if encoder["settings"].get("behaviour") else {}
    results = fine_tune_together(specs, backbone, slices, workspaces, encoder)
    for each, spec, workspace, result in zip(runs, specs, workspaces, results, strict=True):
        policy, game = result.policy, spec.emulator.game
        if scenario.leaves_encoder and spec.trains_backbone:
            save_network(trained_encoder_path(job.output), policy.backbone, encoder, settings=job.settings)
        if workspace.compute.keep_policies:
            save_policy(policy_path(each.output), spec, policy)
        write_run(
            job.output if each is job else waiting_path(job.site, each.output),
            result.episodes,
            curve=result.curve,
            slices=[piece.summary() for piece in slices],
            settings=each.settings,
            encoder={"sha256": encoder["sha256"], "layouts": encoder.get("layouts", {})} | through,
            sizes=sizes(policy.backbone, policy.head, policy.observations),
            **suite_of(game).provenance(game, workspace.roms),
            **workspace.hardware.describe(),
        )
        if each is not job:
            record_cost(each, 0.0)  # its time is in this job's
        workspace.resume().discard()
