"""Suggest open data, with its cost, for games that no source has."""

from collections.abc import Sequence

from atari_pb.cost.counts import open_data_steps
from atari_pb.cost.timing import timed_emulator
from atari_pb.specs.validation import overridden
from atari_pb.study.jobs import unfinished
from atari_pb.study.study import STUDIES, Study
from atari_pb.wording import counted


def open_offer(study: Study, games: Sequence[str]) -> str:
    """Return advice on switching these games to open data, with its hours here. The user's own data is kept."""
    settings = study.settings
    if settings.open_data is None:
        return "run `atari-pb init --upgrade`, and set data.origin to open."
    downloaded = {job.path.parent.name for job in study.jobs.values() if job.rule == "download"}
    has_own_data = settings.datasets.keys() & {*settings.data.origin.values()}
    origin = "open" if downloaded <= {*games} and not has_own_data else dict.fromkeys(games, "open")
    changed = STUDIES[study.name](overridden(settings, {"data": {"origin": origin}}, ""))
    typed = str({"origin": origin}).replace("'", "")
    jobs = unfinished(changed.everything)
    hours = sum(map(open_data_steps, jobs)) * timed_emulator(1).step_seconds / 3600
    players = sum(job.rule == "train_player" for job in jobs)
    return (
        f"add to --config 'data={typed}'. That takes about {hours:,.1f} hours of one core here"
        + (f", with the training of {counted(players, 'demonstrator')}" if players else "")
        + ". Its scores cannot be compared with the paper's."
    )
