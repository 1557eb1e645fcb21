"""Make a slice from a download."""

from atari_pb.data.download import slice_download
from atari_pb.data.layouts import layout_named
from atari_pb.data.quality import check_quality
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.suites import TASKS
from atari_pb.suites.importing import row_order


def main(job: Invocation) -> None:
    job.device = "cpu"
    writer = slice_download(job.spec(DownloadSpec), job.inputs["download"][0], job.site.data / "downloads")
    writer = layout_named(writer.origin["layout"]).corrected(writer, job.site.roms)
    if job.extras.dataset:  # rename `layout`, which captions would take to mean DQN Replay data
        writer.origin |= {"kind": "dataset", "stored_as": writer.origin.pop("layout")}
        check_quality(writer, row_order(TASKS[writer.game]))
    writer.save(job.output, settings=job.settings)
