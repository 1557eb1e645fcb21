"""Make a slice from one game's files of episodes."""

from atari_pb.scripts.job import Invocation
from atari_pb.specs.datasets import ImportSpec
from atari_pb.suites.episode_folder import EpisodeFolder


def main(job: Invocation) -> None:
    spec, extras, job.device = job.spec(ImportSpec), job.extras, "cpu"
    folder = EpisodeFolder(extras.dataset, spec.layout, extras.location, spec.actions, job.site.results)
    job.output.parent.mkdir(parents=True, exist_ok=True)
    if (writer := folder.read(spec, job.output.parent)) is None:  # spill here, since /tmp may be in memory
        raise job.changed(f"The {spec.game} of {folder.folder}")
    writer.save(job.output, settings=job.settings)
