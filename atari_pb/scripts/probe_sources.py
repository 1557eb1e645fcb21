"""Find a source for every game that is still to be downloaded."""

from atari_pb.data.sources import Sources
from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.specs.site import Network


def main(job: Invocation) -> None:
    needs = [
        DownloadSpec(game=game, run=number, checkpoints=tuple(checkpoints), rows=1)
        for game, files in job.extras.needs.items()
        for number, *checkpoints in files
    ]
    write_json(
        job.output, Sources(Network.model_validate(job.extras.network), job.site.data / "downloads").probe(needs)
    )


if __name__ == "__main__":
    run(main)
