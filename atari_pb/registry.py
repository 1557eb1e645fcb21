"""A registry that imports its entries lazily, so that planning does not import torch."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TypeVar

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """A mapping whose entries are imported on first use. Each is written as `name="module:attribute"`."""

    def __init__(self, **references: str) -> None:
        self.references = references
        self._imported: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._imported:
            self._imported[name] = resolve_name(self.references[name])
        return self._imported[name]

    def __contains__(self, name: object) -> bool:
        return name in self.references

    def __iter__(self) -> Iterator[str]:
        return iter(self.references)

    def __len__(self) -> int:
        return len(self.references)
