"""Formatting counts, durations and lists of names for messages."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath


def listed(games: Sequence[str], most: int = 14, kind: str = "games") -> str:
    return ", ".join(games) if len(games) <= most else f"{len(games)} {kind}"


def first_few(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _brief(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]" if len(value) <= 4 else f"[{len(value)} items]"
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return PurePath(text).name if isinstance(value, str) else text.lower()  # a folder may be private


def settings_text(settings: Mapping[str, object]) -> str:
    return first_few([f"{key}={_brief(value)}" for key, value in settings.items()])


def with_and(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def short_count(count: float) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.3g}{letter}"
    return f"{count:g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    return f"about {counted(round(seconds / 60), 'minute') if seconds < 7200 else f'{seconds / 3600:,.1f} hours'}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}" if count == 1 else f"{count:,.10g} {noun}s"
