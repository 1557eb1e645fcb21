"""Score the `blind` control: evaluate the game's best screen-ignoring policy on episodes not used to select it."""

from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.scenarios.offline_bc.blind import Blind
from atari_pb.scenarios.run_file import read_run, write_run
from atari_pb.scripts.job import Invocation
from atari_pb.suites import suite_of


def main(job: Invocation) -> None:
    spec, slices, starts, job.device = job.spec(CloningSpec), job.slices(), job.starts(), "cpu"
    blind, policy = Blind(spec.emulator, slices, job.site.roms), read_run(job.inputs["choice"][0])["best_policy"]
    held_out = job.slices("held_out")
    accuracy = {"held_out_accuracy": blind.accuracy(policy, held_out[0], spec.seed)} if held_out else {}
    write_run(
        job.output,
        blind.play(policy, spec.play, (spec.step, spec.seed), starts.states if starts else ()),
        starts,
        policy=policy,
        **accuracy,
        slices=[piece.summary() for piece in slices],
        settings=job.settings,
        sizes={"parameters": 0, "input": [0], "features": [0], "head_parameters": 0},
        **suite_of(spec.emulator.game).provenance(spec.emulator.game, job.site.roms),
    )
