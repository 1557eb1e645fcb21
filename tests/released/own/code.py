"""A user's code, with each kind of annotation that bears on a file's name."""

from typing import Annotated, Literal, Optional

from pydantic import Field
from torch import nn

from atari_pb.objectives.bc import BC
from atari_pb.specs.fields import Pair, Share


class Typed(BC):
    def __init__(
        self,
        parts,
        *,
        plain: float = 0.5,
        same: int = 3,
        bare=1.0,
        ranged: Annotated[float, Field(gt=0)] = 0.5,
        ours: Pair[Share] = (0.1, 0.2),
        choice: Literal["l1", 2] = "l1",
        maybe: float | None = None,
        optional: Optional[float] = None,  # noqa: UP045
        sizes: tuple[int, ...] = (1,),
        computed: float = 1 / 4,
        layer: type = nn.ReLU,
    ):
        super().__init__(parts)


def network(shape, width: int = 2, scale: float = 1.0, name="a", other=None):
    return nn.Conv2d(shape[0], width, 14, 14)


def policy(game, env, run, rate: float = 1.0):
    return lambda stack: 0
