"""The built-in backbones. A new one is a function from `Observations` to a module, and a line here."""

from typing import NamedTuple


class Backbone(NamedTuple):
    function: str
    """`module:function`"""
    parameters: int
    """On the default suite's observations."""


BACKBONES = {
    "resnet50": Backbone("atari_pb.models.backbones:resnet50", 23_458_048),
    "resnet18": Backbone("atari_pb.models.backbones:resnet18", 11_170_048),
    "resnet18_half": Backbone("atari_pb.models.backbones:resnet18_half", 2_813_184),
    "nature_cnn": Backbone("atari_pb.models.backbones:nature_cnn", 77_984),
    "atc_cnn": Backbone("atari_pb.models.backbones:atc_cnn", 77_984),
    "atc_cnn_wide": Backbone("atari_pb.models.backbones:atc_cnn_wide", 295_232),
    "small_cnn": Backbone("atari_pb.models.backbones:small_cnn", 79_936),
    "tiny_cnn": Backbone("atari_pb.models.backbones:tiny_cnn", 24_640),
}
