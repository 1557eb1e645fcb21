"""Find a source for every game that is still to be downloaded."""

from atari_pb.data.sources import MissingGames, Sources
from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.study.settings import Settings


def main(job: Invocation) -> None:
    needs = [
        DownloadSpec(game=game, run=number, checkpoints=tuple(checkpoints), rows=1)
        for game, files in job.extras.needs.items()
        for number, *checkpoints in files
    ]
    settings = Settings.model_validate(job.settings["settings"])
    try:
        write_json(job.output, Sources(settings.data, job.site.data / "downloads").probe(needs))
    except MissingGames as missing:
        from atari_pb.analysis.open_offer import open_offer

        raise MissingGames(missing.games, open_offer(settings, job.settings["study"], missing.games)) from None


if __name__ == "__main__":
    run(main)
