"""Score one frozen encoder with linear probes, in every game."""

from itertools import groupby

from atari_pb.files import sealed, stamp, write_json
from atari_pb.progress import log
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import ProbeSpec
from atari_pb.training.probes import probe


def main(job: Invocation) -> None:
    hardware, games = job.workspace().hardware, {}
    backbone = job.encoder().network
    for game, slices in groupby(job.slices(), key=lambda piece: piece.game):
        games[game] = probe(backbone, list(slices), job.spec(ProbeSpec).rows, hardware)
        log(f"{game}: {games[game]}")
    write_json(job.output, sealed(stamp("probe", 2) | {"settings": job.settings, "games": games}))
