"""A registry that imports its entries lazily, so that planning does not import torch."""

from collections import UserDict
from pkgutil import resolve_name
from typing import TypeVar, cast

T = TypeVar("T")


class Registry(UserDict[str, T]):
    """A mapping whose entries are imported on first use. Each is written as `name="module:attribute"`."""

    def __init__(self, **references: str) -> None:
        self.references = references
        self.data = cast("dict[str, T]", references)
        self._imported: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._imported:
            self._imported[name] = resolve_name(self.references[name])
        return self._imported[name]
