"""Expanding a method's `sweep` into combinations of values, and naming each combination."""

import itertools
import re
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import PurePath
from typing import Any

from atari_pb.specs.validation import leaves, merged

Point = dict[str, Any]
"""One combination of a sweep: a value for each swept setting, under a dotted key such as a.b.c."""


def flat_sweep(sweep: Any) -> Any:
    return leaves(sweep) if isinstance(sweep, Mapping) else sweep


def points(sweep: Mapping[str, tuple[Any, ...]]) -> Iterator[Point]:
    return (dict(zip(sweep, choice, strict=True)) for choice in itertools.product(*sweep.values()))


def nested(point: Point) -> dict[str, Any]:
    branches = (reduce(lambda inner, key: {key: inner}, key.split(".")[::-1], value) for key, value in point.items())
    return reduce(merged, branches, {})


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "-".join(map(as_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def described(point: Point) -> tuple[str, str]:
    """Return a point's suffixes for a method's name and label. Keys and paths are cut to their last part."""
    flat = leaves(point)
    words = [key.rpartition(".")[2] for key in flat]
    shown = {word if words.count(word) == 1 else key: as_text(flat[key]) for word, key in zip(words, flat, strict=True)}
    shown |= {key: PurePath(shown[key]).name for key in ("backbone", "encoder", "finetuner") if key in shown}
    name = re.sub(r"[^\w.+-]", "-", "".join(f"_{key}{text}" for key, text in shown.items()), flags=re.ASCII)
    return name, ", ".join(f"{key} {text}" for key, text in shown.items())
