"""Parsing numbers in common notations. An ambiguous decimal mark is an error."""

import math
import re
from collections.abc import Mapping

import pandas as pd

from atari_pb.compare.request import ReadOptions

NO_RUN = "\0"
"""Padding for a list with fewer runs than the others. NUL is stripped from files, so no real cell equals it."""
MISSING = (
    NO_RUN,
    "",
    "-",
    "--",
    "\N{EN DASH}",
    "\N{EM DASH}",
    "?",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "missing",
)
_PLAIN = re.compile(r"-?\d{1,99}\.(?:\d\d?|\d{4,})")
_FORMS = {
    (mark, group): re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:\{group}\d{{3}})+|\d+)(?:\{mark}\d*)?|\{mark}\d+)"
        rf"|[+-]?\d+(?:\{mark}\d*)?[eE][+-]?\d+"
    )
    for mark, group in (".,", ",.")
}
_SPREAD = re.compile(r"\(? ?(?:±|\+/?-|\$?\\pm\$?) ?[\d.,]+[kKM]?\)?$|(?<=[\dkKM ])\([\d.,]+[kKM]?\)$")
_GROUPING = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6}
_LONGEST = 200


def _readings(text: str) -> dict[str, float]:
    """Return the number's value for each decimal mark (point or comma) that fits the text."""
    if _PLAIN.fullmatch(text):
        return {".": float(text)}
    if len(text) > _LONGEST:
        return {}
    text = text.lstrip("'").replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    text = _GROUPING.sub("", _SPREAD.sub("", text)).strip()
    if (factor := _FACTORS.get(text[-1:], 1)) != 1:
        text = text[:-1].strip()
    readings = {
        mark: float(text.replace(group, "").replace(mark, ".")) * factor
        for (mark, group), form in _FORMS.items()
        if form.fullmatch(text)
    }
    return readings if all(map(math.isfinite, readings.values())) else {}


def is_number(text: str) -> bool:
    return bool(_readings(text))


def _value(text: str, readings: Mapping[str, float], decimal: str | None, what: str) -> float:
    if not readings:
        hint = "Fill it in, or remove the row" if text.casefold() in MISSING else "Write it as in 1234.5"
        raise ValueError(f"the {what} {f'{text[:50]!r} is not a number' if text else 'is empty'}. {hint}")
    if decimal is None:
        if len(set(readings.values())) > 1:
            values = " or ".join(f"{value:g}" for value in readings.values())
            raise ValueError(f"'{text}' could be {values}. Say which with --decimal point or --decimal comma")
        return next(iter(readings.values()))
    if decimal not in readings:
        raise ValueError(f"'{text}' does not fit the other numbers, whose decimal mark is '{decimal}'")
    return readings[decimal]


def read_numbers(texts: pd.Series, what: str, options: ReadOptions, delimiter: str = ",") -> pd.Series:
    """Parse numbers with the requested decimal mark, or else with the mark of the first unambiguous number."""
    distinct = texts.drop_duplicates()
    readings = list(map(_readings, distinct))
    decimal = options.decimal or next((next(iter(each)) for each in readings if len(each) == 1), None)
    # Assume a decimal point, except in semicolon-delimited files, whose locales group thousands with points.
    if decimal is None and delimiter != ";" and not any("," in text for text in distinct):
        decimal = "."
    values = {}
    for (row, text), each in zip(distinct.items(), readings, strict=True):
        try:
            values[text] = _value(text, each, decimal, what)
        except ValueError as problem:
            raise options.refusal(row, problem) from None
    return texts.map(values).astype(float)
