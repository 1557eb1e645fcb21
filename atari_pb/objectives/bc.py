from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.losses import classify


class BC(Objective):
    """Behavioural cloning: predict the demonstrator's action among the game's valid actions.

    With z_t the encoder's output at step t and h a linear head, L = -log softmax(h(z_t))[a_t].
    """

    window = Window(actions=1)

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.encoder = parts.encoder()
        self.head = parts.head(parts.actions)
        self.mask = parts.action_mask()

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        logits = self.head(self.encoder(batch.view(0), batch.games), batch.games)
        return classify(self.mask(logits, batch.games), batch.actions[:, 0])
