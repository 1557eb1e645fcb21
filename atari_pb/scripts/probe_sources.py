"""Find a source for every game that is still to be downloaded."""

from atari_pb.config.active_settings import settings_in
from atari_pb.data.sources import MissingGames, Sources
from atari_pb.files import write_json
from atari_pb.scheduling.preflight import downloads_among
from atari_pb.scripts.job import Invocation
from atari_pb.study.jobs import unfinished
from atari_pb.study.study import STUDIES


def main(job: Invocation) -> None:
    study = STUDIES[job.extras.study](settings_in(job.settings))
    needs = [spec for specs in downloads_among(unfinished(study.everything)).values() for spec in specs]
    try:
        write_json(job.output, Sources(study.settings.data, job.site.data / "downloads").probe(needs))
    except MissingGames as missing:
        from atari_pb.cost.open_offer import open_offer

        raise MissingGames(missing.games, open_offer(study, missing.games)) from None
