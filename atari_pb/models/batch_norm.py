"""Finding BatchNorm layers, which make a sample's features depend on the rest of its batch."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def batch_norms(network: nn.Module) -> list[nn.Module]:
    """The BatchNorm layers that are in train mode, and so take their statistics from the batch."""
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm) and layer.training]
