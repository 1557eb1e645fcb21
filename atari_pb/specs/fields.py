"""Field types that read a value the way people type it, in YAML or on the command line."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from atari_pb.errors import UserError, unknown_name

T = TypeVar("T")
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,63}"


class Section(BaseModel):
    """Settings that are checked, fixed, and refuse keys that they do not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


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
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple | dict) else [value]


def _without_repeats(values: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(value for place, value in enumerate(values) if value not in values[:place])


def one_of(kind: str, names: Any) -> BeforeValidator:
    """Accepts any of `names`, in any letter case."""

    def check(value: Any) -> str:
        if str(value).strip().lower() not in names:
            raise unknown_name(kind, value, names)
        return str(value).strip().lower()

    return BeforeValidator(check)


def check_name(name: Any) -> str:
    """Names end up in paths, shell lines and tables, so they are kept plain."""
    if not re.fullmatch(NAME_PATTERN, str(name)):
        raise UserError(
            f"'{name}' cannot be a name: use up to 64 letters, digits and _ . + -, starting with a letter or digit. "
            "Put any other text in `label`."
        )
    return str(name)


Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Count = Annotated[Whole, Field(gt=0)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
Name = Annotated[str, BeforeValidator(check_name)]
Maybe = Annotated[T | None, BeforeValidator(_nothing)]
Pair = Annotated[tuple[T, T], BeforeValidator(_many)]
Many = Annotated[tuple[T, ...], BeforeValidator(_many)]
Several = Annotated[Many[T], AfterValidator(_without_repeats)]
AtLeastOne = Annotated[Several[T], Field(min_length=1)]
Table = Annotated[dict[str, T], BeforeValidator(lambda value: {} if value is None else value)]
