"""Layers with one set of weights per game. Where there is one game, `games` may be left out."""

import torch
from torch import Tensor, nn

from atari_pb.data.batch import GameIndex


class PerGameLinear(nn.Module):
    """A linear layer per game, initialised from N(0, std^2). The paper's learning rates were chosen with std = 1."""

    def __init__(self, games: int, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(games, inputs, outputs) * std)
        self.bias = nn.Parameter(torch.randn(games, 1, outputs) * std)

    def forward(self, inputs: Tensor, games: GameIndex | None = None) -> Tensor:
        count, width, outputs = self.weight.shape
        if count == 1:
            return nn.functional.linear(inputs, self.weight[0].T, self.bias[0, 0])
        assert games is not None, "a layer with several games needs batch.games"
        # Group the samples by game for one padded product. Copying the weights per sample would cost gigabytes.
        grouped = inputs.new_zeros(count * games.most, *inputs.shape[1:]).index_copy(0, games.slots, inputs)
        products = torch.baddbmm(self.bias, grouped.view(count, -1, width), self.weight)
        return products.view(count * games.most, *inputs.shape[1:-1], outputs).index_select(0, games.slots)


class SpatialEmbedding(nn.Module):
    """Multiplies a feature map elementwise by a learned map for its game."""

    def __init__(self, games: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(games, *shape))

    def forward(self, features: Tensor, games: GameIndex | None = None) -> Tensor:
        if len(self.weight) == 1:
            return features * self.weight
        assert games is not None, "a layer with several games needs batch.games"
        return features * self.weight.index_select(0, games.ids)
