"""Store the settings, and remove the figures and tables that were made with other settings."""

from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    for path in job.inputs.get("outdated", ()):
        path.unlink(missing_ok=True)
    write_json(job.output, job.settings)
