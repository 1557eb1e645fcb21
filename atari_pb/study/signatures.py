"""Learning an objective's settings from its source. Importing it would load torch, and run a user's code."""

import ast
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from atari_pb.errors import UserError
from atari_pb.specs.fields import Many, Maybe, Pair, Real, Section, Whole
from atari_pb.specs.jobs import digest

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
_PLAIN: dict[str, Any] = {"int": Whole, "float": Real, "bool": bool, "str": str}
_GENERIC: dict[str, Any] = {"{0} | None": Maybe, "tuple[{0}, {0}]": Pair, "tuple[{0}, ...]": Many, "list[{0}]": list}
_TYPES = _PLAIN | {form.format(name): of[kind] for name, kind in _PLAIN.items() for form, of in _GENERIC.items()}
_UNREAD = object()


@dataclass(frozen=True)
class Signature:
    name: str
    options: type[Section]
    """The keyword-only arguments of `__init__`."""


def module_file(module: str) -> Path:
    return _PACKAGE_ROOT.joinpath(*module.split(".")).with_suffix(".py")


def parse(path: Path) -> ast.Module:
    if not path.is_file():
        raise UserError(f"There is no Python file at {path}.")
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}.") from None


def code_hash(path: Path) -> str:
    """Changes with the code, and not with its comments, docstrings, layout or the version of Python."""

    def plain(node: Any) -> Any:
        if isinstance(node, list):
            return [plain(item) for item in node if not _is_docstring(item)]
        if isinstance(node, ast.AST):
            fields = {name: plain(value) for name, value in ast.iter_fields(node) if value is not None}
            return [type(node).__name__, {name: value for name, value in fields.items() if value != []}]
        return repr(node)

    return digest(plain(parse(path)))


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imported(tree: ast.Module) -> dict[str, tuple[str, str]]:
    return {
        alias.asname or alias.name: (node.module, alias.name)
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("atari_pb.objectives")
        for alias in node.names
    }


def _classes(tree: ast.Module) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


def _only_objective(path: Path, tree: ast.Module) -> str:
    objectives: list[str] = []
    for name, node in _classes(tree).items():
        bases = [ast.unparse(base) for base in node.bases]
        if any(base.endswith("Objective") or base in _imported(tree) or base in objectives for base in bases):
            objectives = [other for other in objectives if other not in bases] + [name]
    if len(objectives) != 1:
        found = (
            f"{len(objectives)} ({', '.join(objectives)}): name one, as {path}:{objectives[0]}"
            if objectives
            else "none"
        )
        raise UserError(f"{path} should define one subclass of Objective, and has {found}.")
    return objectives[0]


def _initialiser(tree: ast.Module, name: str) -> ast.FunctionDef | None:
    if name in _classes(tree):
        node = _classes(tree)[name]
        own = (item for item in node.body if isinstance(item, ast.FunctionDef) and item.name == "__init__")
        inherited = (_initialiser(tree, ast.unparse(base)) for base in node.bases if ast.unparse(base) != name)
        return next(own, None) or next(filter(None, inherited), None)
    module, original = _imported(tree).get(name, ("", ""))
    return _initialiser(parse(module_file(module)), original) if module and module_file(module).is_file() else None


def _field(argument: ast.arg, default: ast.expr | None) -> tuple[Any, Any]:
    try:
        value = ... if default is None else ast.literal_eval(default)
    except ValueError:
        value = _UNREAD  # the class keeps its own default
    written = ast.unparse(argument.annotation) if argument.annotation else type(value).__name__
    return _TYPES.get(written, Any), value


def read_signature(path: Path, name: str = "") -> Signature:
    """Of the class `name` in the file, or of its only objective."""
    tree = parse(path)
    name = name or _only_objective(path, tree)
    if name not in _classes(tree):
        raise UserError(f"{path} has no class {name}.")
    fields: dict[str, Any] = {}
    if initialiser := _initialiser(tree, name):
        arguments = initialiser.args
        if len(arguments.posonlyargs + arguments.args) != 2:
            raise UserError(
                f"In {path}, {name} must start as __init__(self, parts, *, ...), with settings after the *."
            )
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            fields[argument.arg] = _field(argument, default)
    return Signature(name, create_model(f"{name}Options", __base__=Section, **fields))


@cache
def built_in_signature(objective: str) -> Signature:
    module, name = objective.split(":")
    return read_signature(module_file(module), name)
