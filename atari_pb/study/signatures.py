"""Learning an objective's settings from its source. Importing it would load torch, and run a user's code."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import create_model

from atari_pb.errors import UserError
from atari_pb.specs.code import is_local, local_modules, parse
from atari_pb.specs.fields import Section
from atari_pb.study.annotations import checked_type

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
_UNREAD = object()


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


@cache
def built_in_signature(objective: str) -> Signature:
    module, name = objective.split(":")
    return read_signature(module_file(module), name)
