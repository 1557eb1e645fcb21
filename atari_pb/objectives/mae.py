from atari_pb.data.batch import Batch
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.masking import MaskedAutoencoder
from atari_pb.specs.fields import Few, Heads, ShareBelowOne


class MAE(Objective):
    """Masked autoencoder: reconstruct the whole stack from a few positions of its feature map.

    The loss is the mean squared error over all pixels. The target stack has the same random shift as the input.
    """

    def __init__(
        self,
        parts: Parts,
        *,
        mask_ratio: ShareBelowOne,
        encoder_layers: Few,
        decoder_layers: Few,
        heads: Heads,
        mlp_ratio: Few,
    ) -> None:
        super().__init__(parts)
        self.autoencoder = MaskedAutoencoder(
            parts, mask_ratio, (encoder_layers, decoder_layers), heads, mlp_ratio, cross=False
        )

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        tokens = self.autoencoder.encode(self.backbone(batch.view(0)), batch, masked=True)
        return self.autoencoder.error(self.autoencoder.decode(tokens, batch), batch.shifted(0)), {}
