"""The encoder file: a backbone's weights, how to build it, and what made it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.models.adapters import OwnNetwork, TimmNetwork
from atari_pb.models.authors_checkpoint import read_authors_backbone
from atari_pb.models.backbones import BACKBONES
from atari_pb.models.tensor_file import load_tensors, save_tensors

FORMAT_VERSION = 1


def save_encoder(path: Path, weights: Mapping[str, Tensor], backbone: str, **details: Any) -> None:
    """`backbone` is a built-in name, `timm:<model>` or `function:<name>`."""
    save_tensors(path, "encoder", FORMAT_VERSION, weights, {"backbone": backbone, **details})


def read_encoder(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights and the header of an encoder file, or of an authors' checkpoint."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(9)
        if start[:1] in (b"P", b"\x80") and start[8:] != b"{":  # a zip archive or a pickle, and not safetensors
            backbone, weights = read_authors_backbone(path)
            return weights, {"backbone": backbone}
    return load_tensors(path, "encoder", FORMAT_VERSION)


def build_encoder(path: Path, weights: dict[str, Tensor], backbone: str, code: Path | str | None) -> nn.Module:
    kind, _, name = backbone.partition(":")
    network: nn.Module
    if kind == "timm":
        network = TimmNetwork(name, pretrained=False)
    elif kind == "function":
        if code is None:  # its source is in the file, but opening a file never runs code
            raise UserError(f"{path} was built by a function {name}(). Pass its file: load_encoder(path, code=FILE).")
        network = OwnNetwork(Path(code), name)
    elif backbone in BACKBONES:
        network = BACKBONES[backbone]()
    else:
        raise UserError(f"{path} holds a {backbone}, which this release does not know. Upgrade atari-pb.")
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(f"The weights in {path} do not fit {backbone}: {str(error).splitlines()[1].strip()}") from None
    return network.eval()


def load_encoder(path: Path | str, code: Path | str | None = None) -> nn.Module:
    """A module from float (N, 4, 84, 84) in [0, 1] to a feature map (N, C, H, W), on the CPU.

    Reads this project's encoder files and the authors' `.pth`. An encoder that a function built needs `code`,
    the file with that function.
    """
    weights, header = read_encoder(Path(path))
    return build_encoder(Path(path), weights, header["backbone"], code)
