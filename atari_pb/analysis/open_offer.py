"""What it would cost to take some games from open data, in place of a source that lacks them."""

from collections.abc import Sequence

from atari_pb.analysis.estimate import timed_emulator
from atari_pb.specs.validation import overridden
from atari_pb.study.demands import open_data_steps
from atari_pb.study.jobs import unfinished
from atari_pb.study.settings import Settings
from atari_pb.study.study import STUDIES


def open_offer(settings: Settings, study: str, games: Sequence[str]) -> str:
    """The setting, and its hours at this machine's speed. It replaces no data that the user has."""
    if settings.open_data is None:
        return "run `atari-pb init --upgrade`, and set data.origin to open."
    downloaded = {job.path.parent.name for job in STUDIES[study](settings).jobs.values() if job.rule == "download"}
    has_own_data = settings.datasets.keys() & {*settings.data.origin.values()}
    origin = "open" if downloaded <= {*games} and not has_own_data else dict.fromkeys(games, "open")
    changed = STUDIES[study](overridden(settings, {"data": {"origin": origin}}, ""))
    typed = str({"origin": origin}).replace("'", "")
    jobs = unfinished(changed.jobs_for(changed.runs))
    hours = sum(map(open_data_steps, jobs)) * timed_emulator(1).step_seconds / 3600
    players = sum(job.rule == "train_player" for job in jobs)
    return (
        f"add to --config 'data={typed}'. That takes about {hours:,.1f} hours of one core here"
        + (f", with the training of {players} player{'s' if players > 1 else ''}" if players else "")
        + ". Its scores cannot be set beside the paper's."
    )
