"""The pre-norm transformer of MAE, SiamMAE and DT."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.errors import UserError


def position_code(length: int, width: int) -> Tensor:
    """Fixed sinusoids: all sines, then all cosines."""
    angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(width // 2) / (width // 2))
    return torch.cat([angles.sin(), angles.cos()], 1)


def grid_code(rows: int, columns: int, width: int) -> Tensor:
    """The position code of tokens in row-major order: the first half codes the column, and the second the row."""
    across, down = position_code(columns, width // 2), position_code(rows, width // 2)
    return torch.cat([across.repeat(rows, 1), down.repeat_interleave(columns, 0)], 1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor, causal: bool = False) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self._heads, -1)).transpose(1, 2)
            for part in (self.query(tokens), self.key(context), self.value(context))
        )
        return self.output(
            F.scaled_dot_product_attention(query, key, value, is_causal=causal).transpose(1, 2).flatten(2)
        )


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, mlp_ratio: int, cross: bool) -> None:
        super().__init__()
        if cross:
            self.cross_norm, self.cross_attention = nn.LayerNorm(width), Attention(width, heads)
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, mlp_ratio * width), nn.GELU(), nn.Linear(mlp_ratio * width, width)
        )

    def forward(self, tokens: Tensor, context: Tensor | None, causal: bool) -> Tensor:
        if context is not None:
            tokens = tokens + self.cross_attention(self.cross_norm(tokens), context)
        normed = self.norm(tokens)
        tokens = tokens + self.attention(normed, normed, causal)
        return tokens + self.feed_forward(tokens)


class Transformer(nn.Module):
    """Transformer layers and a final norm. With `cross`, each layer first attends to a context."""

    def __init__(self, width: int, layers: int, heads: int, mlp_ratio: int, cross: bool = False) -> None:
        super().__init__()
        if heads < 1 or width % heads or width % 4:
            raise UserError(f"model.latent ({width}) must be a multiple of 4 and of the number of heads ({heads}).")
        self.layers = nn.ModuleList(Layer(width, heads, mlp_ratio, cross) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, tokens: Tensor, context: Tensor | None = None, causal: bool = False) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, context, causal)
        return self.norm(tokens)
