"""Finding the layers that make a row's features depend on the other rows."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def batch_norms(network: nn.Module) -> list[nn.Module]:
    """The BatchNorm layers that are in train mode, and so take their statistics from the batch."""
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm) and layer.training]
