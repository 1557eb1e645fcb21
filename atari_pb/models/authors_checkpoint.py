"""Reading the backbone from a checkpoint in the authors' released format."""

import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError
from atari_pb.models.backbones import build_backbone
from atari_pb.suites import DEFAULT_OBSERVATIONS


def load_safely(file: Path | BinaryIO, place: object) -> Any:
    # DT's checkpoint holds NumPy scalars. Only those are let in: nothing in the file can run.
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    allowed += [type(np.dtype(code)) for code in "?bhilqBHILQefd"]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, zipfile.BadZipFile, LookupError, ValueError, OSError):
        raise UserError(f"{place} is not a whole PyTorch checkpoint of plain tensors, so it was not loaded.") from None


def read_authors_backbone(path: Path) -> tuple[str, dict[str, Tensor]]:
    """The backbone's name, told by its shapes, and its weights."""
    content = load_safely(path, path)
    stored = content.get("backbone", content) if isinstance(content, Mapping) else None
    if not (isinstance(stored, Mapping) and stored and all(isinstance(value, Tensor) for value in stored.values())):
        raise UserError(f"{path} has no `backbone` of tensors.")
    # The prefixes come from torch.compile and DistributedDataParallel, and `layers.` from the Nature CNN.
    weights = {re.sub(r"^(_orig_mod\.|module\.)*(layers\.)?", "", str(name)): value for name, value in stored.items()}
    stem = weights.pop("conv1.weight", None)
    if stem is not None and not torch.equal(weights.setdefault("stem.0.weight", stem), stem):
        raise UserError(f"In {path}, conv1 and stem.0 differ, but they should be one tensor listed twice.")

    shapes = {name: tuple(value.shape) for name, value in weights.items()}
    differences = {}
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
    nearest = min(differences, key=lambda backbone: len(differences[backbone]))
    if differences[nearest]:
        raise UserError(f"{path} fits no known backbone. The nearest is {nearest}, but {differences[nearest][0]}.")
    return nearest, {name: value.float() for name, value in weights.items()}
