"""From the source of an annotation to a type that checks a setting, without running the file that it is in."""

import ast
import typing
from typing import Annotated, Any, Literal

import pydantic

from atari_pb.errors import UserError
from atari_pb.specs import fields
from atari_pb.specs.fields import Many, Maybe, Pair, Real, Whole

_PLAIN: dict[str, Any] = {"int": Whole, "float": Real, "bool": bool, "str": str}
_GENERIC: dict[str, Any] = {"{0} | None": Maybe, "tuple[{0}, {0}]": Pair, "tuple[{0}, ...]": Many, "list[{0}]": list}
_TYPES = _PLAIN | {form.format(name): of[kind] for name, kind in _PLAIN.items() for form, of in _GENERIC.items()}
_MODULES = {"atari_pb.specs.fields": fields, "pydantic": pydantic, "typing": typing, "typing_extensions": typing}
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length")


def _as_typed(value: Any, check: Any) -> Any:
    # Stored files have 1 in their names, and not 1.0, where the annotation is of a kind that release 0.1 passed over.
    return value if (checked := check(value)) == value else checked


def _choice(choices: tuple[Any, ...]) -> Any:
    spelt = {str(choice): choice for choice in choices}  # Snakemake hands over nested --config values as text
    return Annotated[Literal[choices], pydantic.BeforeValidator(lambda value: spelt.get(str(value), value))]


class _Reader:
    """It knows what the file imports from `_MODULES`, and the aliases that it assigns at its top level."""

    def __init__(self, tree: ast.Module) -> None:
        self._imported: dict[str, str] = {}
        self._aliases: dict[str, ast.expr] = {}
        self.states_a_range = self.uses_our_types = False
        for node in tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self._imported |= {alias.asname or alias.name: module + alias.name for alias in node.names}
            elif isinstance(node, ast.Assign):
                self._aliases[ast.unparse(node.targets[0])] = node.value
            elif isinstance(node, ast.AnnAssign) and node.value:
                self._aliases[ast.unparse(node.target)] = node.value

    def _named(self, node: ast.expr) -> Any:
        first, dot, rest = ast.unparse(node).partition(".")
        module, _, name = (self._imported.get(first, first) + dot + rest).rpartition(".")
        found = getattr(_MODULES[module], name, Any) if module in _MODULES else Any
        self.uses_our_types |= _MODULES.get(module) is fields
        self.states_a_range |= self.uses_our_types or found in (Annotated, Literal)
        return found

    def _value(self, node: ast.expr) -> Any:
        name = ast.unparse(node)
        return ast.literal_eval(self._aliases.get(name, node)) if self._named(node) is Any else self._named(node)

    def _constraint(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and self._named(node.func) is pydantic.Field:
            return pydantic.Field(
                **{each.arg: self._value(each.value) for each in node.keywords if each.arg in _BOUNDS}
            )
        if isinstance(node, ast.Call) and self._named(node.func) is fields.above:
            return fields.above(*map(self._value, node.args))
        return None

    def read(self, node: ast.expr, inside: tuple[str, ...] = ()) -> Any:
        if (written := ast.unparse(node)) in _TYPES:
            return _TYPES[written]
        if written in self._aliases and written not in inside:
            return self.read(self._aliases[written], (*inside, written))
        if isinstance(node, ast.BinOp) and ast.unparse(node.right) == "None":
            return Maybe[self.read(node.left, inside)]  # type: ignore[misc]
        if isinstance(node, ast.BinOp):
            return self.read(node.left, inside) | self.read(node.right, inside)
        if not isinstance(node, ast.Subscript):
            return ... if written == "..." else self._named(node)
        outer: Any = {"tuple": tuple, "list": list}.get(ast.unparse(node.value)) or self._named(node.value)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if outer is Literal:
            return _choice(tuple(map(self._value, items)))
        if outer is Annotated:
            return Annotated[self.read(items[0], inside), *map(self._constraint, items[1:])]
        inner = tuple(self.read(item, inside) for item in items)
        return Any if outer is Any else outer[inner if len(inner) > 1 else inner[0]]


def checked_type(annotation: ast.expr, tree: ast.Module, where: str) -> Any:
    """`Any` where it is neither a plain type nor states a range. `tree` is its file."""
    if (written := ast.unparse(annotation)) in _TYPES:
        return _TYPES[written]
    reader = _Reader(tree)
    try:
        kind = reader.read(annotation)
    except (ValueError, TypeError):
        if reader.states_a_range:
            raise UserError(f"{where} cannot be read without running the file. Write its numbers out.") from None
    if not reader.states_a_range:
        return Any
    as_typed = pydantic.WrapValidator(_as_typed), pydantic.PlainSerializer(lambda value: value)
    return kind if reader.uses_our_types else Annotated[kind, *as_typed]
