"""Field types that parse values as people type them, in YAML or on the command line, and check their range.

The upper limits allow a hundred times the paper's values. docs/configuration.md lists them.
"""

import re
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from atari_pb.errors import UserError, unknown_name

T = TypeVar("T")
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,63}"
LARGEST_COUNT, LARGEST_SIZE, LARGEST_LENGTH = 10**10, 10**6, 10**4
DIVIDES_LATENT = "must divide model.latent"


class Section(BaseModel):
    """The base class of settings: validated, immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def omitted_if_none() -> Any:
    """The default of an optional field that stored settings leave out while it is unset."""
    return Field(None, exclude_if=lambda value: value is None)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"\s*[\d_.]+[eE][+-]?\d+\s*", value):
        return float(value)  # YAML 1.1 reads 3e-4 and 1e6 as text
    return value


def _nothing(value: Any) -> Any:
    # Snakemake hands over nested --config values as text.
    return None if isinstance(value, str) and value.lower() in ("", "null", "none", "~") else value


def _many(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, str):
        value = [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, list | tuple) and len(value) > LARGEST_LENGTH:
        raise ValueError(f"a list may have up to {LARGEST_LENGTH:,} items, not {len(value):,}")
    return value if isinstance(value, list | tuple | dict) else [value]


def _without_repeats(values: tuple[T, ...]) -> tuple[T, ...]:
    first: dict[object, T] = {}
    for value in values:
        first.setdefault(repr(value) if isinstance(value, Collection) else value, value)
    return tuple(first.values())


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("should be [low, high]")
    return pair


def _in_order(pair: tuple[int, int]) -> tuple[int, int]:
    if pair[0] > pair[1]:
        raise ValueError("should be [fewest, most]")
    return pair


def above(earlier: str) -> AfterValidator:
    """Return a validator that requires a value above that of the field `earlier`, which must be declared first."""

    def check(value: float, info: ValidationInfo) -> float:
        if earlier in info.data and value <= info.data[earlier]:
            raise ValueError(f"should be greater than {earlier}, which is {info.data[earlier]}")
        return value

    return AfterValidator(check)


def one_of(kind: str, names: Any) -> BeforeValidator:
    """Return a validator that accepts any of `names`, in any letter case."""

    def check(value: Any) -> str:
        if str(value).strip().lower() not in names:
            raise unknown_name(kind, value, names)
        return str(value).strip().lower()

    return BeforeValidator(check)


def check_name(name: Any) -> str:
    """Refuse a name that would be unsafe in a path, a shell command or a table."""
    if not re.fullmatch(NAME_PATTERN, str(name)):
        raise UserError(
            f"'{name}' cannot be a name: use up to 64 letters, digits and _ . + -, starting with a letter or digit. "
            "Put any other text in `label`."
        )
    return str(name)


Whole = Annotated[int, Field(ge=-LARGEST_COUNT, le=LARGEST_COUNT), BeforeValidator(_number)]
Seed = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Count = Annotated[Whole, Field(gt=0)]
Natural = Annotated[Whole, Field(ge=0)]
Size = Annotated[Count, Field(le=LARGEST_SIZE)]
"""The size of a layer or a batch."""
Length = Annotated[Count, Field(le=LARGEST_LENGTH)]
"""The length of a window, or a number of processes."""
Few = Annotated[Natural, Field(le=LARGEST_LENGTH)]
"""A `Length`, or 0."""
Heads = Annotated[Length, DIVIDES_LATENT]
"""The number of heads of a transformer whose width is `model.latent`."""
Atoms = Annotated[Size, Field(ge=2)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Amount = Annotated[NonNegative, Field(le=LARGEST_COUNT)]
"""A number of seconds or gigabytes."""
Duration = Annotated[Positive, Field(le=LARGEST_COUNT)]
"""A duration, in epochs or by the clock."""
Share = Annotated[Real, Field(ge=0, le=1)]
ShareBelowOne = Annotated[Real, Field(ge=0, lt=1)]
Name = Annotated[str, BeforeValidator(check_name)]
Maybe = Annotated[T | None, BeforeValidator(_nothing)]
Pair = Annotated[tuple[T, T], BeforeValidator(_many)]
Interval = Annotated[Pair[Real], AfterValidator(_rising)]
Span = Annotated[Pair[Few], AfterValidator(_in_order)]
Many = Annotated[tuple[T, ...], BeforeValidator(_many)]
Several = Annotated[Many[T], AfterValidator(_without_repeats)]
AtLeastOne = Annotated[Several[T], Field(min_length=1)]
ByName = Annotated[dict[str, T], BeforeValidator(lambda value: {} if value is None else value)]
