"""SAC's actor and its two critics. They run in fp32."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.models.precision import full_precision
from atari_pb.scenarios.networks import Head
from atari_pb.scenarios.sac import SAC

_LOWEST_LOG_STD, _HIGHEST_LOG_STD = -10, 2


class _Linear(nn.Linear):
    """A linear layer whose large products on a CPU use oneDNN, since MKL leaves AMD's widest instructions unused."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_cpu and min(*self.weight.shape, 4 * len(inputs)) >= 512 and torch.backends.mkldnn.is_available():
            return super().forward(inputs.to_mkldnn()).to_dense()
        return super().forward(inputs)


def _latent_layer(shape: tuple[int, int, int], width: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.LayerNorm(width))


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for sizes in pairwise((inputs, hidden, hidden, outputs)):
        layer = _Linear(*sizes)
        nn.init.orthogonal_(layer.weight)
        nn.init.zeros_(layer.bias)
        layers.extend([layer, nn.ReLU(inplace=True)])
    return nn.Sequential(*layers[:-1])


def squashed(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action tanh(mean + std * noise), and its log-probability."""
    drawn = mean + log_std.exp() * noise
    # This is log(1 - tanh(x)^2), in a form that stays finite where the tanh saturates.
    log_slope = 2 * (math.log(2) - drawn - F.softplus(-2 * drawn))
    return drawn.tanh(), (-0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi) - log_slope).sum(1)


class Actor(Head):
    def __init__(self, shape: tuple[int, int, int], settings: SAC, actions: int) -> None:
        super().__init__()
        self.latent = _latent_layer(shape, settings.latent)
        self.mlp = _mlp(settings.latent, settings.hidden, 2 * actions)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log standard deviation, before the tanh."""
        with full_precision(features):
            mean, spread = self.mlp(self.latent(features.float())).chunk(2, 1)
        return mean, _LOWEST_LOG_STD + (_HIGHEST_LOG_STD - _LOWEST_LOG_STD) / 2 * (spread.tanh() + 1)

    def sample(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self(features)
        return squashed(mean, log_std, noise)

    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        return self(features)[0].tanh().cpu().numpy()


class Critics(nn.Module):
    """Two Q networks on one latent layer."""

    def __init__(self, shape: tuple[int, int, int], settings: SAC, actions: int) -> None:
        super().__init__()
        self.latent = _latent_layer(shape, settings.latent)
        self.mlps = nn.ModuleList(_mlp(settings.latent + actions, settings.hidden, 1) for _ in range(2))

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        """The two networks' values, of shape (N, 2)."""
        inputs = torch.cat([latents, actions], 1)
        return torch.cat([mlp(inputs) for mlp in self.mlps], 1)
