"""Finding a model's weights in a checkpoint that some training code saved."""

import pickle
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

_PREFERRED = ("ema", "teacher")


def _tensors(content: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield prefix.removesuffix("."), content
    for key, value in content.items() if isinstance(content, Mapping) else ():
        yield from _tensors(value, f"{prefix}{key}.")


def copies_in(path: Path, names: Collection[str]) -> dict[str, dict[str, Tensor]]:
    """By their prefix, the file's fullest copies of a model whose weights have these names. An average comes first."""
    try:
        is_safetensors = path.suffix == ".safetensors"
        content = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:  # timm allows a few more classes, and says so if it cannot read it either
        return {}
    copies: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in _tensors(content):
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            copies[key[:start]][key[start:]] = tensor
    counts = {prefix: sum(name in copy for name in names) for prefix, copy in copies.items()}
    fullest = [
        prefix for prefix in counts if 2 * counts[prefix] > len(names) and counts[prefix] == max(counts.values())
    ]
    return {
        prefix: copies[prefix]
        for prefix in sorted(fullest, key=lambda prefix: not any(word in prefix for word in _PREFERRED))
    }
