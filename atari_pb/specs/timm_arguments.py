"""A check of a timm model's arguments, which planning and loading share."""

from collections.abc import Mapping


def may_change_layers(arguments: Mapping[str, object]) -> bool:
    """Whether a timm model with these arguments may have other layers than its pretrained weights are for."""
    return bool(arguments.keys() - {"pretrained", "frames", "img_size", "features_only", "out_indices"})
