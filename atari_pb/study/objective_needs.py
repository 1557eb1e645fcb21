"""What an objective needs of its data, read from its source: importing it would load torch, and run a user's code."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from atari_pb.study.methods import Method
from atari_pb.study.signatures import lineage, module_file

_WINDOW_FIELDS = {
    "stacks": None,
    "actions": "actions",
    "rewards": "rewards",
    "returns_to_go": "rewards",
    "n_step": "rewards",
}


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    """Of a number, a setting or a sum of those. None for anything else."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        terms = [_value(side, values) for side in (node.left, node.right)]
        return sum(terms) if all(isinstance(term, int) for term in terms) else None
    return node.value if isinstance(node, ast.Constant) else values.get(node.id) if isinstance(node, ast.Name) else None


def _asked_for(window: ast.Call, values: Mapping[str, Any]) -> set[str]:
    given = dict(zip(_WINDOW_FIELDS, window.args, strict=False)) | {
        str(each.arg): each.value for each in window.keywords
    }
    return {need for key, node in given.items() if (need := _WINDOW_FIELDS.get(key)) and _value(node, values)}


def _defaults(node: ast.ClassDef) -> dict[str, Any]:
    defaults = {}
    for initialiser in (item for item in node.body if isinstance(item, ast.FunctionDef) and item.name == "__init__"):
        for argument, default in zip(initialiser.args.kwonlyargs, initialiser.args.kw_defaults, strict=True):
            with suppress(ValueError):
                defaults[argument.arg] = default and ast.literal_eval(default)
    return defaults


def certain_needs(method: Method) -> set[str]:
    """Of "actions" and "rewards", those that its `Window` asks for with a number, a setting or their sum.

    A window that is worked out in some other way is checked when pre-training starts.
    """
    module, _, name = str(method.objective).rpartition(":")
    values = dict(method.options)
    for _, node in lineage(method.file or module_file(module), name):
        values = _defaults(node) | values
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        if windows := [call for call in calls if ast.unparse(call.func).split(".")[-1] == "Window"]:
            return set.intersection(*(_asked_for(window, values) for window in windows))
    return set()
