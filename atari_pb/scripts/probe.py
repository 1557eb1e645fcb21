"""Score one frozen encoder with linear probes, in every game."""

from itertools import groupby

from atari_pb.files import stamp, write_json
from atari_pb.progress import log
from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import ProbeSpec


def main(job: Invocation) -> None:
    from atari_pb.analysis.probes import probe
    from atari_pb.data.windows import open_slices
    from atari_pb.scripts.training import encoder_of, hardware_of

    hardware, games = hardware_of(job), {}
    backbone = hardware.to_device(encoder_of(job)[0])
    for game, slices in groupby(open_slices(job.inputs["slices"]), key=lambda piece: piece.game):
        games[game] = probe(backbone, list(slices), job.spec(ProbeSpec).rows, hardware)
        log(f"{game}: {games[game]}")
    write_json(job.output, stamp("probe", 1) | {"settings": job.settings, "games": games})


if __name__ == "__main__":
    run(main)
