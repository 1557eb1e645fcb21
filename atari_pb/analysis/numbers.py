"""Reading numbers as people write them, without guessing what a lone comma or point means."""

import math
import re
from collections.abc import Iterable

_OTHER = {".": ",", ",": "."}


class Unreadable(Exception):
    pass


def _tidy(text: str) -> str:
    text = text.strip().lstrip("'").replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    # Spaces and apostrophes can only group thousands.
    return re.sub(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", text)


def _readings(text: str) -> dict[str, float]:
    """The number's value under each decimal mark that it can be read with."""
    readings = {}
    for mark, group in _OTHER.items():
        whole = rf"[1-9]\d{{0,2}}(?:\{group}\d{{3}})+|\d+"
        if re.fullmatch(rf"[+-]?(?:(?:{whole})(?:\{mark}\d*)?|\{mark}\d+)", text) or re.fullmatch(
            rf"[+-]?\d+(?:\{mark}\d*)?[eE][+-]?\d+", text
        ):
            readings[mark] = float(text.replace(group, "").replace(mark, "."))
    return readings


def decimal_marks(texts: Iterable[str]) -> dict[str, str]:
    """The marks that some number can only be read with, each with the first such number."""
    marks: dict[str, str] = {}
    for text in texts:
        if len(readings := _readings(_tidy(text))) == 1:
            marks.setdefault(next(iter(readings)), text)
    return marks


def read_number(text: str, decimal: str | None) -> float:
    """`decimal` is None where the file does not show which mark it uses."""
    if not text.strip():
        raise Unreadable("the score is empty")
    readings = _readings(_tidy(text))
    if not readings or not all(map(math.isfinite, readings.values())):
        raise Unreadable(f"the score '{text}' is not a number")
    if decimal is None:
        if len(set(readings.values())) > 1:
            values = " or ".join(f"{value:g}" for value in readings.values())
            raise Unreadable(f"'{text}' could be {values}. Say which with --decimal point or --decimal comma")
        return next(iter(readings.values()))
    if decimal not in readings:
        raise Unreadable(f"'{text}' does not fit the other numbers, whose decimal mark is '{decimal}'")
    return readings[decimal]
