"""Fetch the start of one checkpoint's files."""

from atari_pb.data.download import download
from atari_pb.data.fingerprints import files_fingerprint
from atari_pb.data.sources import Sources
from atari_pb.data.transports import folder_at
from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.specs.site import Network, is_folder


def main(job: Invocation) -> None:
    sources = Sources(Network.model_validate(job.extras.network), job.site.data / "downloads")
    spec = job.spec(DownloadSpec)
    # A user's data set is identified by its files' contents, so it is not compared with DQN Replay's mirrors.
    receipt = download(spec, sources, None if job.extras.dataset else job.site.results)
    folder = folder_at(job.extras.location) if job.extras.dataset and is_folder(job.extras.location) else None
    if folder and files_fingerprint(receipt["layout"], folder, spec) != spec.content:
        raise job.changed(f"The {spec.game} of {folder}")
    write_json(job.output, receipt)
