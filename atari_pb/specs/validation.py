"""Checking settings against their types, with messages that name the key and the fix."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from atari_pb.errors import UserError, unknown_name

ModelT = TypeVar("ModelT", bound=BaseModel)


class SettingError(UserError):
    """A mistake in the value of one `key`, which is written a.b.c."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key

    def concerns(self, leaf: str) -> bool:
        return f"{self.key}.".startswith(f"{leaf}.") or leaf.startswith(f"{self.key}.")


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _keys_beside(kind: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location[:-1]:
        if step in kind.model_fields:
            kind = next(_models_in(kind.model_fields[str(step)].annotation), kind)
    return list(kind.model_fields)


def default_of(kind: type[BaseModel], key: str) -> Any:
    """The default of the setting a.b.c as JSON, or None where it has none."""
    section: type[BaseModel] | None = kind
    for step in key.split("."):  # a step that is not a field names an entry of a map
        field = section.model_fields.get(step) if section else None
        section = next(_models_in(field.annotation), None) if field else section
    return None if field is None or field.is_required() else to_jsonable_python(field.default)


def validated(kind: type[ModelT], values: Any, where: str = "") -> ModelT:
    try:
        return kind.model_validate(values)
    except UserError as mistake:
        raise UserError(f"{where}: {mistake}" if where else str(mistake)) from None
    except ValidationError as failure:
        # A misspelt key gives both an unknown-key error and a missing-key error. Report the unknown key.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        *parents, last = [*filter(None, [where]), *map(str, error["loc"])] or ["config"]
        key = ".".join([*parents, last])
        if error["type"] == "extra_forbidden":
            if ":" in last:
                raise SettingError(key, f"Unknown setting '{key}'. Put a space after the colon.") from None
            hint = unknown_name("setting", last, _keys_beside(kind, error["loc"]))
            raise SettingError(key, f"In {'.'.join(parents)}: {hint}" if parents else str(hint)) from None
        if error["type"] == "missing":
            raise SettingError(key, f"The setting {key} is missing.") from None
        if error["type"] == "model_type" and error["input"] is None:
            raise SettingError(key, f"{key} is empty. Indent its settings under it, or delete the line.") from None
        problem = "should be a map of settings" if error["type"] == "model_type" else error["msg"]
        problem = re.sub(r"\d{5,}$", lambda limit: f"{int(limit[0]):,}", problem.removeprefix("Value error, "))
        raise SettingError(key, f"{key} is {reprlib.repr(error['input'])}: {problem}.") from None


def merged(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Merge maps key by key, and replace other values. Changing the network drops the base's `arguments`."""
    result = dict(base)
    if any(key in base and overlay.get(key, base[key]) != base[key] for key in ("backbone", "encoder")):
        result.pop("arguments", None)
    for key, value in overlay.items():
        below = result.get(str(key))
        result[str(key)] = (
            merged(below if isinstance(below, Mapping) else {}, value) if isinstance(value, Mapping) else value
        )
    return result


def overridden(section: ModelT, overlay: Mapping[str, Any], where: str) -> ModelT:
    return validated(type(section), merged(section.model_dump(), overlay), where) if overlay else section


def narrowed(kind: type[ModelT], section: BaseModel) -> ModelT:
    """Return `section` with only the fields of its base class `kind`."""
    return kind(**{name: getattr(section, name) for name in kind.model_fields})


def leaves(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings to {"a.b": value}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
    return flat
