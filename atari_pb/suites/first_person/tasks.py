"""The ATC study's two DMLab levels, and three ViZDoom scenarios (named `vizdoom_*`) that stand in for them."""

from dataclasses import dataclass
from typing import Literal

from atari_pb.specs.task import Discrete, Observations, TaskSpec

OBSERVATIONS = Observations(stack=1, channels=3, height=72, width=96, padding="repeat")
REPEAT, MOST_ACTIONS = 4, 9


@dataclass(frozen=True)
class World(TaskSpec):
    engine: Literal["deepmind_lab", "vizdoom"]
    """The engine's Python module."""


def _world(name: str, actions: int, random: float, reference: float) -> World:
    engine: Literal["deepmind_lab", "vizdoom"] = "vizdoom" if name.startswith("vizdoom_") else "deepmind_lab"
    return World(name, OBSERVATIONS, Discrete(actions, MOST_ACTIONS), "none", "id", random, reference, False, engine)


TASKS = {
    task.name: task
    for task in (
        # The random and the human scores that IMPALA's authors publish.
        _world("explore_goal_locations_small", 9, 7.66, 267.5),
        _world("lasertag_three_opponents_small", 9, -0.214, 18.55),
        # Approximately a random policy's score, and the highest possible score.
        _world("vizdoom_basic", 3, -155, 100),
        _world("vizdoom_defend_the_center", 3, 0.1, 25),
        _world("vizdoom_my_way_home", 5, -0.2, 1),
    )
}
