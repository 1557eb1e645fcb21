"""The built-in backbones. To add one, write a function from `Observations` to a module, and list it here."""

from typing import NamedTuple


class Backbone(NamedTuple):
    function: str
    """`module:function`"""
    parameters: int
    """The number of weights. `parameters`, `features` and `flop` all assume the default suite's observations."""
    features: tuple[int, int, int]
    flop: float
    """The FLOP of one forward pass."""


BACKBONES = {
    "resnet50": Backbone("atari_pb.models.backbones:resnet50", 23_458_048, (2048, 6, 6), 4.91e9),
    "resnet18": Backbone("atari_pb.models.backbones:resnet18", 11_170_048, (512, 6, 6), 2.14e9),
    "resnet18_half": Backbone("atari_pb.models.backbones:resnet18_half", 2_813_184, (256, 6, 6), 6.08e8),
    "nature_cnn": Backbone("atari_pb.models.backbones:nature_cnn", 77_984, (64, 7, 7), 1.55e7),
    "atc_cnn": Backbone("atari_pb.models.backbones:atc_cnn", 77_984, (64, 7, 7), 1.55e7),
    "atc_cnn_wide": Backbone("atari_pb.models.backbones:atc_cnn_wide", 295_232, (128, 7, 7), 4.88e7),
    "control_cnn": Backbone("atari_pb.models.backbones:control_cnn", 28_928, (32, 7, 7), 1.36e7),
    "control_cnn_kaiming": Backbone("atari_pb.models.backbones:control_cnn_kaiming", 28_928, (32, 7, 7), 1.36e7),
    "dmlab_cnn": Backbone("atari_pb.models.backbones:dmlab_cnn", 114_912, (64, 9, 9), 2.38e7),
    "small_cnn": Backbone("atari_pb.models.backbones:small_cnn", 79_936, (256, 6, 6), 7.83e6),
    "plain_cnn": Backbone("atari_pb.models.backbones:plain_cnn", 79_936, (256, 6, 6), 7.83e6),
    "tiny_cnn": Backbone("atari_pb.models.backbones:tiny_cnn", 24_640, (64, 6, 6), 3.85e6),
}
