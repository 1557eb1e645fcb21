"""The masked autoencoder over a feature map, which MAE and SiamMAE share."""

import math

import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.errors import UserError
from atari_pb.models.necks import two_layers
from atari_pb.models.per_game import PerGameLinear, SpatialEmbedding
from atari_pb.models.transformer import Transformer, grid_code
from atari_pb.objectives.base import Parts


def patches(images: Tensor, rows: int, columns: int) -> Tensor:
    """Cut images into one patch per feature-map position, in row-major order: (N, rows * columns, pixels)."""
    count, frames, height, width = images.shape
    grid = images.reshape(count, frames, rows, height // rows, columns, width // columns)
    return grid.permute(0, 2, 4, 1, 3, 5).reshape(count, rows * columns, -1)


class MaskedAutoencoder(nn.Module):
    """A transformer autoencoder with one token per feature-map position, preceded by a class token."""

    positions: Tensor

    def __init__(
        self, parts: Parts, mask_ratio: float, layers: tuple[int, int], heads: int, mlp_ratio: int, cross: bool
    ) -> None:
        super().__init__()
        channels, rows, columns = parts.feature_shape
        if rows * columns == 1:
            raise UserError("Masking needs a spatial feature map, and this backbone's is pooled to 1 x 1.")
        if parts.observations.height % rows or parts.observations.width % columns:
            raise UserError(
                f"A {rows} x {columns} feature map does not cut a stack of {parts.observations} into whole patches. "
                "Choose a backbone, or a size of its patches, whose map divides the frame."
            )
        width, games = parts.latent, len(parts.games)
        self.grid = (rows, columns)
        self.kept = max(1, math.floor(rows * columns * (1 - mask_ratio) + 1e-9))
        self.embedding = SpatialEmbedding(games, parts.feature_shape)
        self.tokeniser = two_layers(channels, parts.model)
        self.class_token, self.mask_token = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(width))
        self.encoder = Transformer(width, layers[0], heads, mlp_ratio)
        self.bridge = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.decoder = Transformer(width, layers[1], heads, mlp_ratio, cross)
        self.register_buffer("positions", grid_code(rows, columns, width), persistent=False)
        pixels = math.prod(parts.observations.shape) // (rows * columns)
        self.painter = PerGameLinear(games, width, pixels, std=2 / math.sqrt(width + pixels))
        nn.init.zeros_(self.painter.bias)

    def encode(self, features: Tensor, batch: Batch, masked: bool) -> Tensor:
        """Return the decoder's input: encoded tokens at the visible positions, and the mask token elsewhere."""
        tokens = self.embedding(features, batch.games).flatten(2).transpose(1, 2)
        count, length, _ = tokens.shape
        rows = torch.arange(count, device=tokens.device)[:, None]
        if masked:
            kept = batch.random.uniform("mask", length).argsort(1)[:, : self.kept]
        else:
            kept = torch.arange(length, device=tokens.device).expand(count, -1)
        tokens = self.tokeniser(tokens[rows, kept]) + self.positions[kept]
        encoded = self.bridge(self.encoder(torch.cat([self.class_token.expand(count, 1, -1), tokens], 1))).float()
        filled = self.mask_token.expand(count, length, -1).index_put((rows, kept), encoded[:, 1:])
        return torch.cat([encoded[:, :1], filled + self.positions], 1)

    def decode(self, tokens: Tensor, batch: Batch, context: Tensor | None = None) -> Tensor:
        return self.painter(self.decoder(tokens, context)[:, 1:], batch.games).float()

    def error(self, reconstruction: Tensor, images: Tensor) -> Tensor:
        return (reconstruction - patches(images, *self.grid)).square().mean((1, 2))
