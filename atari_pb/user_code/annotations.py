"""Turning the annotation of a user's setting into a type that validates it."""

import inspect
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic

from atari_pb.specs import fields
from atari_pb.specs.fields import Many, Maybe, Pair, Real, Whole

_PLAIN: dict[str, Any] = {"int": Whole, "float": Real, "bool": bool, "str": str}
_GENERIC: dict[str, Any] = {"{0} | None": Maybe, "tuple[{0}, {0}]": Pair, "tuple[{0}, ...]": Many, "list[{0}]": list}
_TYPES = _PLAIN | {form.format(name): of[kind] for name, kind in _PLAIN.items() for form, of in _GENERIC.items()}


def _as_typed(value: Any, check: Any) -> Any:
    # Keep 1 as 1, not 1.0, as release 0.1 did. File names hash these values, so converting would rename files.
    return value if (checked := check(value)) == value else checked


def _choice(choices: tuple[Any, ...]) -> Any:
    spelt = {str(choice): choice for choice in choices}  # Snakemake hands over nested --config values as text
    return Annotated[Literal[choices], pydantic.BeforeValidator(lambda value: spelt.get(str(value), value))]


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _is_ours(part: Any) -> bool:
    """Whether this part of an annotation is one of the validators in `specs.fields`."""
    return getattr(getattr(part, "func", None), "__module__", None) == fields.__name__


def _read_as_typed(annotation: Any) -> Any:
    """Return an equivalent type that also parses values as YAML or the command line gives them."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        is_field = any(map(_is_ours, arguments)) and not get_args(arguments[0])
        return Annotated[arguments[0] if is_field else _read_as_typed(arguments[0]), *arguments[1:]]
    if origin is Literal:
        return _choice(arguments)
    if (written := inspect.formatannotation(annotation)) in _TYPES:
        return _TYPES[written]
    inner = tuple(_read_as_typed(each) for each in arguments if each is not NoneType)
    if origin in (Union, UnionType):
        return Maybe[Union[inner]] if NoneType in arguments else Union[inner]  # type: ignore[misc,valid-type]  # noqa: UP007
    return origin[inner] if origin in (tuple, list) else ... if annotation is ... else Any


def checked_type(annotation: Any) -> Any:
    """Return the type that validates a value. Annotations other than plain types, ranges and choices give `Any`."""
    if (written := inspect.formatannotation(annotation)) in _TYPES:
        return _TYPES[written]
    parts = list(_parts(annotation))
    if not any(get_origin(part) in (Annotated, Literal) for part in parts):
        return Any
    as_typed = pydantic.WrapValidator(_as_typed), pydantic.PlainSerializer(lambda value: value)
    return _read_as_typed(annotation) if any(map(_is_ours, parts)) else Annotated[_read_as_typed(annotation), *as_typed]
