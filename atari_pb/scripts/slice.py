"""Make a slice from a download."""

from atari_pb.data.download import slice_download
from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.suites.atari.realign import realign


def main(job: Invocation) -> None:
    job.device = "cpu"
    writer = slice_download(job.spec(DownloadSpec), job.inputs["download"][0], job.site.data / "downloads")
    if writer.origin["layout"] == "rl_unplugged":
        writer = realign(writer, job.site.roms)
    writer.save(job.output, settings=job.settings)


if __name__ == "__main__":
    run(main)
