"""Reading an objective's settings and a function's arguments from their signatures."""

import ast
import inspect
import re
import sys
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from pydantic import Field, create_model

from atari_pb.errors import UserError, unknown_name
from atari_pb.specs import fields
from atari_pb.specs.fields import Section
from atari_pb.specs.validation import validated
from atari_pb.user_code.annotations import checked_type
from atari_pb.user_code.asking import ask
from atari_pb.user_code.hashing import code_hash, parse
from atari_pb.user_code.loading import import_file, load_from_file

_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "~": None}


@dataclass(frozen=True)
class Argument:
    """A description of a parameter that can be used without importing the user's code."""

    kind: Any
    """The type that validates the argument."""
    default: Any
    """The argument's default: `...` where it has none, and `NotImplemented` where it is computed."""
    positional: bool


@dataclass(frozen=True)
class Signature:
    name: str
    arguments: dict[str, Argument]
    takes_any: bool
    """Whether the function takes `**kwargs`."""
    frozen: bool | None = None
    """The `frozen` attribute of a `FineTuner`, and None for anything else."""

    @cached_property
    def options(self) -> type[Section]:
        """An objective's settings."""
        keywords: dict[str, Any] = {
            key: (each.kind, each.default) for key, each in self.arguments.items() if not each.positional
        }
        return create_model(f"{self.name}Options", __base__=Section, **keywords)


def _literal_defaults(definition: ast.AST) -> dict[str, Any]:
    """Return the defaults that are literals. A setting is left out of file hashes only if it equals such a default."""
    taken, found = next(node for node in ast.walk(definition) if isinstance(node, ast.arguments)), {}
    for each, default in zip(
        [*taken.args, *taken.kwonlyargs][::-1], [*taken.defaults, *taken.kw_defaults][::-1], strict=False
    ):
        with suppress(ValueError):
            found[each.arg] = default and ast.literal_eval(default)
    return found


def _argument(
    parameter: Parameter, literals: dict[str, Any], scope: dict[str, Any], typed_by_default: bool
) -> Argument:
    default = ... if parameter.default is Parameter.empty else literals.get(parameter.name, NotImplemented)
    annotation = type(default) if parameter.annotation is Parameter.empty and typed_by_default else parameter.annotation
    with suppress(NameError):  # a name that is imported for type checkers alone
        annotation = eval(annotation, scope) if isinstance(annotation, str) else annotation
    return Argument(checked_type(annotation), default, parameter.kind is not Parameter.KEYWORD_ONLY)


def _signature(name: str, function: Any, typed_by_default: bool, source: str = "") -> Signature:
    literals = _literal_defaults(ast.parse(source or "if True:\n " + inspect.getsource(function).replace("\n", "\n ")))
    parameters, scope = inspect.signature(function).parameters.values(), inspect.unwrap(function).__globals__
    named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    arguments = {each.name: _argument(each, literals, scope, typed_by_default) for each in named}
    return Signature(name, arguments, any(each.kind is each.VAR_KEYWORD for each in parameters))


def is_objective(kind: object, base: str = "Objective") -> bool:
    """Whether `kind` subclasses `base`, matched by name because that class is in a higher layer."""
    return isinstance(kind, type) and any(each.__name__ == base for each in kind.__mro__)


def _only_objective(module: ModuleType) -> str:
    own = {
        name: kind
        for name, kind in vars(module).items()
        if is_objective(kind) and kind.__module__ == module.__name__ and name == kind.__name__
    }
    names = [name for name in own if not any(own[name] in other.__bases__ for other in own.values())]
    if len(names) != 1:
        found = f"{len(names)} ({', '.join(names)}): name one, as {module.__file__}:{names[0]}" if names else "none"
        raise UserError(f"{module.__file__} should define one subclass of Objective or FineTuner, and has {found}.")
    return names[0]


def imported_objective(path: Path, name: str) -> Signature:
    module = import_file(path)
    del sys.modules[module.__name__]  # so that the module's own validators are pickled by value
    if not isinstance(kind := getattr(module, name := name or _only_objective(module), None), type):
        raise UserError(f"{path} has no class {name}.")
    if not is_objective(kind):
        raise UserError(f"{name} in {path} must be a subclass of atari_pb.objectives.Objective or FineTuner.")
    signature = _signature(name, kind.__init__, typed_by_default=True)  # type: ignore[misc]
    if sum(each.positional for each in signature.arguments.values()) != 2:
        raise UserError(f"In {path}, {name} must start as __init__(self, parts, *, ...), with settings after the *.")
    return replace(signature, frozen=bool(vars(module)[name].frozen) if is_objective(kind, "FineTuner") else None)


def imported_function(path: Path, name: str) -> Signature | None:
    function = load_from_file(path, name)
    if inspect.isfunction(function) and (function.__code__.co_name, function.__code__.co_filename) == (name, str(path)):
        return _signature(name, function, typed_by_default=False)
    return None


def is_stub(path: Path) -> bool:
    """Whether `live.py` wrote the file, for an object in the caller's memory."""
    return path.is_file() and b"\nCONTENT, OWN_DEFAULT = " in path.read_bytes()


@cache
def _asked(function: str, path: Path, name: str, version: object) -> Any:
    return ask(f"{__name__}:{function}", path, name)


def objective_signature(path: Path, name: str = "") -> Signature:
    """The signature of the class `name` in a user's file, or of its only objective."""
    if is_stub(path):
        return _our_signature(path, name, {"OWN_DEFAULT": None})
    return _asked("imported_objective", path, name, code_hash(path))


def function_signature(path: Path, name: str) -> Signature | None:
    """A function's signature. None for a class, or for a function that is wrapped or comes from another file."""
    return None if is_stub(path) else _asked("imported_function", path, name, code_hash(path))


def _our_signature(path: Path, name: str, scope: dict[str, Any]) -> Signature:
    """Read a signature from one of this package's files. Only the header of `__init__` runs, so torch is not needed."""
    (kind,) = (node for node in parse(path).body if getattr(node, "name", "") == name)
    start = next(node for node in ast.walk(kind) if isinstance(node, ast.FunctionDef) and node.name == "__init__")
    exec(source := f"from __future__ import annotations\ndef __init__({ast.unparse(start.args)}): ...", scope)
    frozen = {"frozen = True": True, "frozen = False": False}.get(ast.unparse(cast(ast.ClassDef, kind).body[-1]))
    return replace(_signature(name, scope["__init__"], typed_by_default=True, source=source), frozen=frozen)


@cache
def built_in_signature(objective: str) -> Signature:
    module, name = objective.split(":")
    path = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")
    return _our_signature(path, name, vars(typing) | vars(fields))


def as_typed(value: Any) -> Any:
    """Parse numbers, booleans and null from text. Nested --config values arrive as text, and so does 3e-4 in YAML."""
    if isinstance(value, Mapping):
        return {key: as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_typed, value))
    if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?", value):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return _WORDS.get(value, value) if isinstance(value, str) else value


def checked_arguments(path: Path, name: str, given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Validate the arguments for a user's function. Without arguments, planning need not run the user's file."""
    is_there = re.search(rf"\b{re.escape(name)}\b", ast.unparse(parse(path)))
    if (is_there and not given) or (signature := function_signature(path, name)) is None:
        return as_typed(given)
    if stray := [key for key in given if key not in signature.arguments and not signature.takes_any]:
        if not signature.arguments:
            raise UserError(f"In {where}: {path}:{name} takes none.")
        raise UserError(f"In {where}: {unknown_name('argument', stray[0], signature.arguments)}")
    checked = as_typed(given)
    for number, (key, argument) in enumerate(signature.arguments.items()):
        if key not in given:
            if argument.default is ... and (number or not argument.positional):  # skip the shape parameter
                raise UserError(f"{path}:{name} needs the argument {key}. Give it under {where}.")
        elif argument.kind is not Any:
            field: Any = (argument.kind, Field(alias=key))  # an alias, since the key may be reserved by pydantic
            single = create_model("Argument", __base__=Section, value=field)
            checked[key] = validated(single, {key: given[key]}, where).model_dump(mode="json")["value"]
        elif isinstance(argument.default, str):
            checked[key] = given[key]
    return checked
