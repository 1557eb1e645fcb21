"""Necks: small networks that turn the backbone's feature map into a latent vector."""

import math

from torch import Tensor, nn

from atari_pb.data.batch import GameIndex
from atari_pb.models.per_game import SpatialEmbedding
from atari_pb.specs.protocol import Model


def two_layers(inputs: int, model: Model) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, model.hidden), nn.ReLU(), nn.Linear(model.hidden, model.latent), nn.ReLU())


class SpatialNeck(nn.Module):
    """The paper's neck: a per-game spatial embedding, the mean over positions, normalisation and two layers."""

    def __init__(self, games: int, shape: tuple[int, int, int], model: Model) -> None:
        super().__init__()
        self.embedding = SpatialEmbedding(games, shape)
        self.norm = nn.LayerNorm(shape[0])
        self.layers = two_layers(shape[0], model)

    def forward(self, features: Tensor, games: GameIndex | None = None) -> Tensor:
        # A sum divided afterwards equals `mean`, whose backward pass writes out a whole map for each sample.
        return self.layers(self.norm(self.embedding(features, games).sum((2, 3)) / math.prod(features.shape[2:])))


class FlatNeck(nn.Module):
    """DQN's neck: one layer on the flattened map."""

    def __init__(self, shape: tuple[int, int, int], model: Model) -> None:
        super().__init__()
        self.layer = nn.Linear(math.prod(shape), model.latent)

    def forward(self, features: Tensor, games: GameIndex | None = None) -> Tensor:
        return self.layer(features.flatten(1)).relu()


def build_neck(games: int, shape: tuple[int, int, int], model: Model) -> nn.Module:
    return SpatialNeck(games, shape, model) if model.neck == "spatial" else FlatNeck(shape, model)
