"""A backbone of your own, in one file: `model: {backbone: examples/small_vit.py:build}`. See docs/backbones.md."""

import torch
from torch import Tensor, nn


class SmallViT(nn.Module):
    """A vision transformer with one token for each patch. The workflow lays the tokens out as a feature map."""

    def __init__(
        self, shape: tuple[int, int, int], patch: int, width: int, depth: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        channels, rows, columns = shape
        self.patches = nn.Conv2d(channels, width, patch, patch)
        self.positions = nn.Parameter(0.02 * torch.randn((rows // patch) * (columns // patch), width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        """From (N, channels, height, width) in [0, 1] to (N, patches, width)."""
        tokens = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        for layer in self.layers:
            tokens = layer(tokens)
        return self.norm(tokens)


# The first parameter is given the observation's shape. The others can be set and swept under `arguments`.
def build(
    shape: tuple[int, int, int], patch: int = 14, width: int = 64, depth: int = 2, heads: int = 4, dropout: float = 0.1
) -> nn.Module:
    return SmallViT(shape, patch, width, depth, heads, dropout)
