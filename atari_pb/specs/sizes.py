"""Computing the sizes of networks without building them."""

import math

from atari_pb.catalogue.backbones import BACKBONES, Backbone
from atari_pb.specs.protocol import Model

WEIGHT_BYTES = 4
TRAINED_BYTES = 3 * WEIGHT_BYTES
"""The bytes of one weight and its two Adam moments."""
DIAGNOSED_STACKS = 256
"""The most frame stacks on which an offline run's features are diagnosed."""


class MeasuredModel(Model):
    """A model with its imported network's sizes, for planning. A spec keeps only the fields of `Model`."""

    sizes: Backbone
    apart: int = 0
    """The number of frames per stack that the network encodes separately, or 0 if it takes the stack whole."""


def backbone_of(model: Model) -> Backbone:
    """Return a backbone's sizes. An unmeasured user's network gets those of `model.backbone`, or of ResNet-50."""
    return model.sizes if isinstance(model, MeasuredModel) else BACKBONES.get(model.backbone, BACKBONES["resnet50"])


def head_parameters(model: Model, outputs: int, games: int = 1) -> int:
    """The number of weights of the neck, and of a linear layer for each game."""
    features = backbone_of(model).features
    if model.neck == "flat":
        neck = (math.prod(features) + 1) * model.latent
    else:
        layers = (features[0] + 1) * model.hidden + (model.hidden + 1) * model.latent
        neck = games * math.prod(features) + 2 * features[0] + layers
    return neck + games * (model.latent + 1) * outputs


def cache_bytes(model: Model, views: int) -> int:
    """The bytes of this many feature maps, in half precision."""
    return 2 * views * math.prod(backbone_of(model).features)
