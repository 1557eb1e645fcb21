"""Reading the backbone from a checkpoint in the authors' released format."""

import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.models.backbones import build_backbone
from atari_pb.models.checkpoint import load_safely, parts_of, some_of, tensors_in
from atari_pb.suites import DEFAULT_OBSERVATIONS


def unknown_network(path: Path, what: str) -> UserError:
    return UserError(
        f"{path} {what}, and weights alone do not say what network they are for. Load them into its module, and give "
        "that or FILE.py:FUNCTION; or give timm:NAME with the argument checkpoint_path. See docs/backbones.md."
    )


def read_authors_backbone(path: Path) -> tuple[str, dict[str, Tensor], list[str]]:
    """Return the backbone's name (inferred from its shapes), its weights, and the names of the file's other parts."""
    if zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if not any(name.endswith("data.pkl") for name in archive.namelist()):
                raise unknown_network(path, f"is an archive of {some_of(archive.namelist() or ['nothing'])}")
    content = load_safely(path, path)
    stored = content.get("backbone", content) if isinstance(content, Mapping) else None
    if not (isinstance(stored, Mapping) and stored and all(isinstance(value, Tensor) for value in stored.values())):
        raise unknown_network(path, "has no `backbone` of tensors, as the authors' checkpoints have")
    # The prefixes come from torch.compile and DistributedDataParallel, and `layers.` from the Nature CNN.
    weights = {re.sub(r"^(_orig_mod\.|module\.)*(layers\.)?", "", str(name)): value for name, value in stored.items()}
    stem = weights.pop("conv1.weight", None)
    if stem is not None and not torch.equal(weights.setdefault("stem.0.weight", stem), stem):
        raise UserError(f"In {path}, conv1 and stem.0 differ, but they should be one tensor listed twice.")

    shapes = {name: tuple(value.shape) for name, value in weights.items()}
    differences, fitting = {}, {}
    for backbone in BACKBONES:
        with torch.device("meta"):
            expected = {
                name: tuple(value.shape)
                for name, value in build_backbone(backbone, DEFAULT_OBSERVATIONS).state_dict().items()
            }
        differences[backbone] = [
            f"{name} is {shapes.get(name, 'absent')} and should be {expected.get(name, 'absent')}"
            for name in expected | shapes
            if shapes.get(name) != expected.get(name)
        ]
        fitting[backbone] = sum(shapes.get(name) == expected[name] for name in expected)
    if 2 * max(fitting.values()) < len(shapes) and "backbone" not in content:
        raise unknown_network(path, f"has {some_of(shapes)}, which match no built-in backbone")
    nearest = min(differences, key=lambda backbone: len(differences[backbone]))
    if differences[nearest]:
        raise unknown_network(
            path, f"fits no built-in backbone (the nearest is {nearest}, but {differences[nearest][0]})"
        )
    others = [key for key, _ in tensors_in(content) if stored is not content and not key.startswith("backbone.")]
    return nearest, {name: value.float() for name, value in weights.items()}, parts_of(others, "backbone.")
