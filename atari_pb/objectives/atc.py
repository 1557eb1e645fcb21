from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.base import Parts
from atari_pb.objectives.curl import CURL
from atari_pb.specs.fields import Few, Pair, Share


class ATC(CURL):
    """Augmented Temporal Contrast: CURL whose positive is the stack k = `future` steps later.

    For sample b, y_b is the prediction from the stack at t, and q_b the momentum encoder's output for the stack at t+k.
    L_b = -log( exp(y_b . q_b) / sum_c exp(y_b . q_c) ), where c ranges over the batch.
    """

    def __init__(self, parts: Parts, *, future: Few, keep_rates: Pair[Share]) -> None:
        super().__init__(parts, keep_rates=keep_rates)
        self.window = Window(stacks=(0, future))

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        return {"positive": self.average(batch.view(self.window.stacks[1], draw="future"), batch.games)}
