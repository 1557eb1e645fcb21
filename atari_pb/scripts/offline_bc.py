"""Clone one game's demonstrations on one encoder, and play."""

from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import CloningSpec


def main(job: Invocation) -> None:
    from atari_pb.data.windows import open_slices
    from atari_pb.scenarios.evaluator import play
    from atari_pb.scenarios.networks import greedy
    from atari_pb.scenarios.offline_bc.trainer import Cloner
    from atari_pb.scenarios.run_file import write_run
    from atari_pb.scripts.training import board_of, encoder_of, hardware_of, resume_of, run_details

    spec, hardware = job.spec(CloningSpec), hardware_of(job)
    backbone, encoder = encoder_of(job)
    slices = open_slices(job.inputs["slices"])
    summaries = [piece.summary() for piece in slices]
    resume = resume_of(job, [each["sha256"] for each in (encoder, *summaries)])
    cloner = Cloner(backbone, spec, slices, hardware)
    curve = cloner.train(resume, board_of(job), spill_folder=job.site.data / "resume")
    episodes = play(
        greedy(cloner.logits, hardware), spec.emulator, spec.play, ("offline_bc", spec.seed), job.site.roms, job.threads
    )
    write_run(job.output, episodes, curve=curve, slices=summaries, **run_details(job, spec, encoder, hardware))
    resume.discard()


if __name__ == "__main__":
    run(main)
