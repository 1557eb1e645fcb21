"""Counts, and lists of names, inside a sentence."""

from collections.abc import Iterable, Sequence


def listed(games: Sequence[str], most: int = 14, kind: str = "games") -> str:
    return ", ".join(games) if len(games) <= most else f"{len(games)} {kind}"


def with_and(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}" if count == 1 else f"{count:,.10g} {noun}s"
