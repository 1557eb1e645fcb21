"""Choosing the scores that normalise a task to 0 and 1, and planning the jobs that measure them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.jobs import Job
from atari_pb.suites import DEFAULT_SUITE
from atari_pb.suites.atari.games import DQN_REPLAY_STEP_LIMIT, human_scores

if TYPE_CHECKING:
    from atari_pb.study.player_jobs import PlayerJobs

RAW = "none"
"""The `Normaliser.source` of a task without normalisers, whose scores are left out of aggregates."""


@dataclass(frozen=True)
class Normaliser:
    """A task's normalisers: two fixed scores, or the jobs that score a random agent and the demonstrator.

    Without a demonstrator, the reference score is: measured random + (paper's reference - paper's random).
    """

    source: str
    random: Job | None = None
    references: tuple[Job, ...] = ()
    scores: tuple[float, float] | None = None
    """Fixed scores that replace the task's built-in normalisers."""


def held_actions(settings: Settings, data: DataJobs, task: Task) -> Job | None:
    """Return the job that scores each constant action, if the report asks for that."""
    if not (episodes := settings.report.held_action_episodes):
        return None
    play = settings.play  # each segment has its own start state, so evaluate on all
    changes = {"epsilon": 0.0, "episodes": play.episodes if play.segments else episodes}
    return data.reference(task, "held_actions", play=play.model_copy(update=changes))


def normaliser(settings: Settings, data: DataJobs, task: Task) -> Normaliser:
    origin = data.origin(task)
    dataset = settings.datasets.get(origin)
    if settings.report.normalisers == "human" and data.starts(task):
        raise UserError("Human scores are of whole episodes, so report.normalisers cannot be human with segments.")
    if settings.report.normalisers == "human" and task.mode is None and task.game in human_scores():
        return Normaliser("human", scores=human_scores()[task.game])
    if (own := settings.environments.get(task.game)) and own.normalisers:
        return Normaliser("given", scores=own.normalisers)
    if origin == "teacher":
        references: tuple[Job, ...] = (data.reference(task, "teacher"),)
    elif origin == "open":
        cloning = OFFLINE_BC.settings_in(settings)
        emulator, played = data.emulator(task, "dopamine"), data.runs(task, cloning.runs) or cloning.runs
        references = (data.open.reference(task.name, emulator, played, cloning.rows, settings.play),)
    elif dataset and (dataset.normalised_by_player or task.mode is not None):  # no paper scores for modes
        player, wanted = cast("PlayerJobs", data.dataset(origin)), OFFLINE_BC.settings_in(settings).runs
        runs = player.reference_runs(data.runs(task, wanted) or wanted)
        origin, references = "player", tuple(player.reference(task.name, data.emulator(task), run) for run in runs)
    elif origin == "record":
        agents = [data.agent(task, "record", run) for run in data.runs(task, OFFLINE_BC.settings_in(settings).runs)]
        references = tuple(data.reference(task, "agent", agent) for agent in agents)
    elif settings.report.far_ood_normalisers == "expert" if task.distribution == "far_ood" else origin == "expert":
        origin, references = "expert", (data.reference(task, "agent", data.agent(task, "expert", 1)),)
    elif task.distribution == "other":
        origin, references = RAW, ()
    elif task.game not in DEFAULT_SUITE.tasks:
        return Normaliser("suite")
    else:
        whole = settings.emulator.max_steps >= DQN_REPLAY_STEP_LIMIT
        if whole and (dataset is None or dataset.kind == "replay"):
            return Normaliser("paper")
        origin, references = "borrowed", ()
    return Normaliser(origin, data.reference(task, "random"), references)
