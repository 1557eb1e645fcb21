"""A task's observations, actions and reference scores."""

from dataclasses import dataclass
from typing import Any, Literal

from atari_pb.specs.fields import Section

DISTRIBUTIONS = {
    "id": "ID",
    "near_ood": "Near-OOD",
    "far_ood": "Far-OOD",
    "other": "Other tasks",
    "mode_change": "Changed mode",
}


class Observations(Section):
    """An observation is the last `stack` frames, oldest first, joined along their channels."""

    stack: int
    channels: int
    height: int
    width: int
    padding: Literal["black", "repeat"] = "black"
    """The frames that fill a stack before an episode's start: black, or copies of the first frame."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack * self.channels, self.height, self.width

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of one frame. A grey frame has no channel axis."""
        return (self.height, self.width) if self.channels == 1 else (self.channels, self.height, self.width)

    def newest_frames(self, stacks: Any) -> Any:
        """The newest frame of one stack, or of each in a batch."""
        return stacks[..., -1, :, :] if self.channels == 1 else stacks[..., -self.channels :, :, :]

    def __str__(self) -> str:
        return " x ".join(map(str, self.shape))


RAM = Observations(stack=2, channels=1, height=1, width=128)
"""The observations of open data's demonstrators: the console's RAM before and after the last step."""


@dataclass(frozen=True)
class Discrete:
    count: int
    most: int
    """The size of the suite's largest action set, which is the output size of multi-task heads."""


@dataclass(frozen=True)
class Box:
    """A continuous action of `size` numbers, each from -1 to 1."""

    size: int


@dataclass(frozen=True)
class TaskSpec:
    name: str
    observations: Observations
    actions: Discrete | Box
    reward_transform: Literal["sign", "none"]
    """The transform of rewards for learning. Scores are always sums of raw rewards."""
    distribution: str
    random_score: float
    reference_score: float
    has_teacher: bool

    def learnt_rewards(self, rewards: Any) -> Any:
        import numpy as np

        return np.sign(rewards) if self.reward_transform == "sign" else rewards
