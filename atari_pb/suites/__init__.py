"""Suites, which are families of tasks. To add one, write a module with a `Suite` and register it here."""

from pathlib import Path

from atari_pb.errors import unknown_name
from atari_pb.progress import log
from atari_pb.registry import Registry
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.task import TaskSpec
from atari_pb.suites.base import Env, Suite

SUITES: Registry[Suite] = Registry(
    atari="atari_pb.suites.atari:SUITE",
    control="atari_pb.suites.control:SUITE",
    first_person="atari_pb.suites.first_person:SUITE",
)
TASKS: dict[str, TaskSpec] = {name: task for suite in SUITES.values() for name, task in suite.tasks.items()}
OWN_SUITES: dict[str, Suite] = {}
"""The suite of each user-supplied environment. These environments are also added to `TASKS`."""
DEFAULT_SUITE = SUITES["atari"]
"""The suite whose tasks the groups `id`, `near_ood` and `far_ood` refer to."""
DEFAULT_OBSERVATIONS = next(iter(DEFAULT_SUITE.tasks.values())).observations
"""An encoder's observations, unless its spec or its file says otherwise."""


def find_task(spelling: str) -> TaskSpec:
    for suite in (*OWN_SUITES.values(), *SUITES.values()):
        if task := suite.find(spelling):
            return task
    raise unknown_name("game", spelling, TASKS)


def suite_of(task: str) -> Suite:
    return OWN_SUITES.get(task) or next(suite for suite in SUITES.values() if task in suite.tasks)


def make_env(spec: EmulatorSpec, roms: Path | None = None) -> Env:
    return suite_of(spec.game).make_env(spec, roms)


def restores(task: str) -> bool:
    """Whether a resumed run can restore its episode in this task. Logs a line if it cannot."""
    if not suite_of(task).restores:
        log(f"an episode of {task} cannot be replayed, so the run resumes with a new one")
    return suite_of(task).restores
