from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.masking import MaskedAutoencoder
from atari_pb.specs.fields import Few, Heads, ShareBelowOne, Span


class SiamMAE(Objective):
    """Siamese MAE: reconstruct a heavily masked later stack, with cross-attention to the unmasked current stack.

    The time gap is uniform on the range `future`. The loss is the mean squared pixel error of the sigmoid outputs.
    """

    def __init__(
        self,
        parts: Parts,
        *,
        future: Span,
        mask_ratio: ShareBelowOne,
        encoder_layers: Few,
        decoder_layers: Few,
        heads: Heads,
        mlp_ratio: Few,
    ) -> None:
        super().__init__(parts)
        self.gaps = range(future[0], future[1] + 1)
        self.window = Window(stacks=(0, *self.gaps))
        self.autoencoder = MaskedAutoencoder(
            parts, mask_ratio, (encoder_layers, decoder_layers), heads, mlp_ratio, cross=True
        )

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        gaps = self.gaps.start + batch.random.integers("gap", len(self.gaps))
        present = self.autoencoder.encode(self.backbone(batch.view(0)), batch, masked=False)
        future = self.autoencoder.encode(self.backbone(batch.view(gaps)), batch, masked=True)
        reconstruction = self.autoencoder.decode(future, batch, context=present).sigmoid()
        return self.autoencoder.error(reconstruction, batch.shifted(gaps)), {}
