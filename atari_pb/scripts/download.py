"""Fetch the start of one checkpoint's files."""

from atari_pb.data.download import download
from atari_pb.data.sources import Sources
from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.specs.site import Network


def main(job: Invocation) -> None:
    sources = Sources(Network.model_validate(job.extras.network), job.site.data / "downloads")
    write_json(job.output, download(job.spec(DownloadSpec), sources, job.site.results))


if __name__ == "__main__":
    run(main)
