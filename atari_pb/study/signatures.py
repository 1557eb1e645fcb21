"""Reading what an objective or a function takes from its source. Importing it would load torch, and run it."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from atari_pb.errors import UserError, unknown_name
from atari_pb.specs.code import is_local, local_modules, parse
from atari_pb.specs.fields import Section
from atari_pb.specs.validation import validated
from atari_pb.study.annotations import checked_type

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
_UNREAD = object()
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "~": None}


@dataclass(frozen=True)
class Signature:
    name: str
    options: type[Section]
    """The keyword-only arguments of `__init__`."""


def module_file(module: str) -> Path:
    return _PACKAGE_ROOT.joinpath(*module.split(".")).with_suffix(".py")


def _imported(path: Path, tree: ast.Module) -> dict[str, tuple[Path, str]]:
    """The names that come from our objectives or from a local module, each with its file and its name there."""
    local = local_modules(path) if is_local(path) else {}
    return {
        alias.asname or alias.name: (local.get(node.module) or module_file(node.module), alias.name)
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.module
        if node.module in local or node.module.startswith("atari_pb.objectives")
        for alias in node.names
    }


def _classes(tree: ast.Module) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


def lineage(path: Path, name: str) -> Iterator[tuple[Path, ast.ClassDef]]:
    """The class and its bases, each with its file, as far as their source is ours or local."""
    tree = parse(path)
    if node := _classes(tree).get(name):
        yield path, node
        for base in map(ast.unparse, node.bases):
            yield from lineage(path, base) if base != name else ()
    elif (source := _imported(path, tree).get(name)) and source[0].is_file():
        yield from lineage(*source)


def _only_objective(path: Path, tree: ast.Module) -> str:
    objectives: list[str] = []
    for name, node in _classes(tree).items():
        if any(ast.unparse(base).endswith("Objective") for _, each in lineage(path, name) for base in each.bases):
            objectives = [other for other in objectives if other not in map(ast.unparse, node.bases)] + [name]
    if len(objectives) != 1:
        found = (
            f"{len(objectives)} ({', '.join(objectives)}): name one, as {path}:{objectives[0]}"
            if objectives
            else "none"
        )
        raise UserError(f"{path} should define one subclass of Objective, and has {found}.")
    return objectives[0]


def _field(path: Path, argument: ast.arg, default: ast.expr | None) -> tuple[Any, Any]:
    try:
        value = ... if default is None else ast.literal_eval(default)
    except ValueError:
        value = _UNREAD  # the class keeps its own default
    annotation = argument.annotation or ast.Name(type(value).__name__)
    return checked_type(annotation, parse(path), f"In {path}, the annotation of {argument.arg}"), value


def read_signature(path: Path, name: str = "") -> Signature:
    """Of the class `name` in the file, or of its only objective."""
    tree = parse(path)
    name = name or _only_objective(path, tree)
    if name not in _classes(tree):
        raise UserError(f"{path} has no class {name}.")
    fields: dict[str, Any] = {}
    initialisers = (
        (file, item)
        for file, node in lineage(path, name)
        for item in node.body
        if isinstance(item, ast.FunctionDef) and item.name == "__init__"
    )
    for file, initialiser in islice(initialisers, 1):
        arguments = initialiser.args
        if len(arguments.posonlyargs + arguments.args) != 2:
            raise UserError(
                f"In {path}, {name} must start as __init__(self, parts, *, ...), with settings after the *."
            )
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            fields[argument.arg] = _field(file, argument, default)
    return Signature(name, create_model(f"{name}Options", __base__=Section, **fields))


def as_typed(value: Any) -> Any:
    """Snakemake hands over nested --config values as text, and YAML 1.1 reads 3e-4 as text."""
    if isinstance(value, Mapping):
        return {key: as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_typed, value))
    if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?", value):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return _WORDS.get(value, value) if isinstance(value, str) else value


def checked_arguments(path: Path, name: str, given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """For a function of the file. Those of a class, or of a function that is made at run time, are left to the call."""
    tree = parse(path)
    function = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}.get(name)
    if function is None or function.decorator_list:
        if not re.search(rf"\b{re.escape(name)}\b|import \*|globals\(", ast.unparse(tree)):
            known = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
            raise UserError(f"{path} does not define {name}. {unknown_name('function', name, known) if known else ''}")
        return as_typed(given)
    taken = function.args
    positional = [*taken.posonlyargs, *taken.args]
    defaults = [*[None] * (len(positional) - len(taken.defaults)), *taken.defaults, *taken.kw_defaults]
    parameters = {
        each.arg: (each, default) for each, default in zip([*positional, *taken.kwonlyargs], defaults, strict=True)
    }
    if stray := [key for key in given if key not in parameters and not taken.kwarg]:
        hint = unknown_name("argument", stray[0], parameters) if parameters else f"{path}:{name} takes none."
        raise UserError(f"In {where}: {hint}")
    checked = {}
    for key, value in given.items():
        parameter, default = parameters.get(key, (None, None))
        annotation = parameter.annotation if parameter else None
        kind = checked_type(annotation, tree, f"In {path}, the annotation of {key}") if annotation else Any
        if kind is not Any:
            field: Any = (kind, Field(alias=key))  # under a name that pydantic has no use for
            single = create_model("Argument", __base__=Section, value=field)
            checked[key] = validated(single, {key: value}, where).model_dump(mode="json")["value"]
        else:
            is_text = isinstance(default, ast.Constant) and isinstance(default.value, str)
            checked[key] = value if is_text else as_typed(value)
    for key, (parameter, default) in parameters.items():
        if default is None and key not in given and parameter not in positional[:1]:  # the first takes the shape
            raise UserError(f"{path}:{name} needs the argument {key}. Give it under {where}.")
    return checked


@cache
def built_in_signature(objective: str) -> Signature:
    module, name = objective.split(":")
    return read_signature(module_file(module), name)
