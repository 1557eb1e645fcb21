"""What a task shows, what it takes, and what its scores are measured against."""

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
    """What stands for the frames before an episode's first: black ones, or copies of the first."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack * self.channels, self.height, self.width

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """A grey frame has no axis for its channel."""
        return (self.height, self.width) if self.channels == 1 else (self.channels, self.height, self.width)

    def newest_frames(self, stacks: Any) -> Any:
        """The newest frame of one stack, or of each in a batch."""
        return stacks[..., -1, :, :] if self.channels == 1 else stacks[..., -self.channels :, :, :]

    def __str__(self) -> str:
        return " x ".join(map(str, self.shape))


RAM = Observations(stack=2, channels=1, height=1, width=128)
"""What a player of open data sees in place of frames: the console's memory before and after the last step."""


@dataclass(frozen=True)
class Discrete:
    count: int
    most: int
    """The size of the suite's largest action set, which heads that serve several tasks have."""


@dataclass(frozen=True)
class Box:
    """`size` numbers, each from -1 to 1."""

    size: int


@dataclass(frozen=True)
class TaskSpec:
    name: str
    observations: Observations
    actions: Discrete | Box
    reward_transform: Literal["sign", "none"]
    """What learning sees of a reward. Scores are sums of the rewards themselves."""
    distribution: str
    random_score: float
    reference_score: float
    has_teacher: bool

    def learnt_rewards(self, rewards: Any) -> Any:
        import numpy as np

        return np.sign(rewards) if self.reward_transform == "sign" else rewards
