"""A check of a timm model's arguments, which planning and loading share."""

from collections.abc import Mapping


def may_change_layers(arguments: Mapping[str, object]) -> bool:
    """Whether these arguments may change a timm model's layers, so that its pretrained weights no longer fit."""
    return bool(arguments.keys() - {"pretrained", "frames", "img_size", "features_only", "out_indices"})
