"""Reading a third-party checkpoint without running its code, and finding a model's weights in it."""

import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from atari_pb.errors import UserError
from atari_pb.wording import with_and

_PREFERRED = ("ema", "teacher")
_TRAINING_STATE = re.compile(r"(^|\.)((\w+_)?(optim\w*|scheduler\w*|scaler|rng_states?))(\.|$)")
_DATA = re.compile(
    r".*\._*[A-Z]\w*|(numpy|datetime)\..*|collections\.(defaultdict|deque)"
    r"|builtins\.(dict|list|tuple|frozenset|int|float|str|bool|range|slice)"
)
"""The classes and constructors of the settings and counters that are saved beside weights."""
_IN_THE_OLD_FORMAT = (
    "argparse.Namespace", "numpy.dtype", "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
)  # fmt: skip


class _Inert:
    """A stand-in for any pickled object. It keeps the object's data and has none of its code."""

    def __init__(self, *arguments: object) -> None:
        self.state: object = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertDict:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()  # torch's safe loader cannot fill a subclass


def load_safely(file: Path | BinaryIO, place: object) -> Any:
    """Load with `torch.load(weights_only=True)`, replacing objects such as `argparse.Namespace` by inert stand-ins."""
    names: Collection[str] = _IN_THE_OLD_FORMAT
    with suppress(ValueError, RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # torch.load reports it below
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    if calls := sorted(name for name in names if not _DATA.fullmatch(name)):
        raise UserError(
            f"{place} is not a whole PyTorch checkpoint of plain tensors: opening it would call {calls[0]}. "
            "Save a state_dict alone."
        )
    if not isinstance(file, Path):
        file.seek(0)
    stand_ins: list[Any] = [(_InertDict if re.search("[dD]ict$|CfgNode$", name) else _Inert, name) for name in names]
    try:
        with torch.serialization.safe_globals(stand_ins):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, zipfile.BadZipFile, LookupError, ValueError, OSError):
        raise UserError(f"{place} is not a whole PyTorch checkpoint of plain tensors, so it was not loaded.") from None
    if isinstance(content, _Inert):
        raise UserError(f"{place} holds a pickled object, which only its own code can build. Save its state_dict.")
    return content


def tensors_in(content: object) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in nested dicts and lists with its dotted path, skipping optimiser and other training state."""
    seen = set()

    def walk(part: object, prefix: str) -> Iterator[tuple[str, Tensor]]:
        if _TRAINING_STATE.search(prefix):
            return
        if isinstance(part, Tensor):
            yield prefix.removesuffix("."), part
        elif isinstance(part, _Inert) and id(part) not in seen:  # a config's nodes refer to their parents
            seen.add(id(part))
            yield from walk(getattr(part, "state", None), prefix)
        elif isinstance(part, Mapping | list | tuple):
            for key, value in part.items() if isinstance(part, Mapping) else enumerate(part):
                yield from walk(value, f"{prefix}{key}.")

    return walk(content, "")


def some_of(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return with_and([*names[:4], f"{len(names) - 4} more"] if names[5:] else names)


def parts_of(keys: Iterable[str], prefix: str) -> list[str]:
    """Name the parts of a checkpoint that hold these keys, by cutting each key where it departs from `prefix`."""
    parts, own = [], prefix.split(".")
    for words in (key.split(".") for key in keys):
        shared = next((n for n, (one, other) in enumerate(zip(words, own, strict=False)) if one != other), len(words))
        parts.append(".".join(words[: shared + 1]))
    return list(dict.fromkeys(parts))


def unused_note(file: object, parts: Collection[str]) -> list[str]:
    return [f"these parts of {file} are not used: {with_and(parts)}"] if parts else []


class Checkpoint:
    """A file's tensors, by their dotted paths."""

    def __init__(self, path: Path) -> None:
        try:
            content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else load_safely(path, path)
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is not a whole safetensors file: {error}") from None
        self.path, self.tensors = path, dict(tensors_in(content))
        if not self.tensors:
            raise UserError(f"{path} holds no tensors.")
        parts = content.items() if isinstance(content, dict) else ()
        self._dicts = [f"{key}." for key, value in parts if isinstance(value, Mapping)]

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}

    def prefixes(self, names: Collection[str]) -> list[str]:
        """Return the prefixes of the most complete copies of a model with these weight names, EMA or teacher first.

        If the checkpoint uses another library's names, return the prefixes of its largest state dicts.
        """
        counts = Counter(
            key[:start]
            for key in self.tensors
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
            if key[start:] in names
        )
        if 4 * max(counts.values(), default=0) <= len(names):
            sizes = {prefix: len(self.under(prefix)) for prefix in self._dicts}
            counts = Counter({self._unwrapped(each): sizes[each] for each in sizes if sizes[each]})
            counts[self._unwrapped("")] = sum(not key.startswith(tuple(sizes)) for key in self.tensors)
        fullest = [prefix for prefix in counts if counts[prefix] == max(counts.values())]
        return sorted(fullest, key=lambda prefix: not any(word in prefix for word in _PREFERRED))

    def _unwrapped(self, prefix: str) -> str:
        """Extend the prefix with any `_orig_mod.` from torch.compile and `module.` from DistributedDataParallel."""
        wrappers = (re.match(r"(_orig_mod\.|module\.)*", key) for key in self.under(prefix))
        return prefix + min((found[0] for found in wrappers if found), key=len)
