"""The ATC study's DMControl tasks. The four tasks held out from its pre-training count as Near-OOD."""

from dataclasses import dataclass

from atari_pb.specs.task import Box, Observations, TaskSpec

OBSERVATIONS = Observations(stack=3, channels=3, height=84, width=84, padding="repeat")
PRESETS = ("faithful", "fast")


@dataclass(frozen=True)
class ControlTask(TaskSpec):
    domain: str
    goal: str
    repeat: int
    """The action repeat, in frames."""


def _task(domain: str, goal: str, actions: int, repeat: int, distribution: str) -> ControlTask:
    # A frame's reward is between 0 and 1, and an episode has 1,000 frames.
    name = f"{domain}_{goal}"
    return ControlTask(name, OBSERVATIONS, Box(actions), "none", distribution, 0, 1000, False, domain, goal, repeat)


TASKS = {
    task.name: task
    for task in (
        _task("ball_in_cup", "catch", 2, 4, "id"),
        _task("cartpole", "swingup", 1, 8, "id"),
        _task("cheetah", "run", 6, 4, "id"),
        _task("walker", "walk", 6, 2, "id"),
        _task("cartpole", "swingup_sparse", 1, 8, "near_ood"),
        _task("finger", "spin", 2, 2, "near_ood"),
        _task("hopper", "hop", 4, 4, "near_ood"),
        _task("pendulum", "swingup", 1, 4, "near_ood"),
    )
}
