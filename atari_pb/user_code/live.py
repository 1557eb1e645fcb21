"""Handing a module, a function that builds one, or an objective's class from the caller's memory to the jobs.

It travels as a pickle in a temporary folder, beside a Python file that loads it. To the workflow that is a user's file
like any other, whose hash changes with the object's content. The wording of these files is therefore part of names.
"""

import ast
import inspect
import pickle
from contextlib import suppress
from pathlib import Path

import cloudpickle
import torch
from torch import nn

from atari_pb.errors import UserError
from atari_pb.user_code.content import Content
from atari_pb.user_code.signatures import is_objective

_START = """from __future__ import annotations
import pathlib, torch
from atari_pb.objectives import Objective
CONTENT, OWN_DEFAULT = {digest!r}, None
def load():
    return torch.load(pathlib.Path(__file__).with_suffix(".live"), map_location="cpu", weights_only=False)
"""
_MODULE = "def {name}():\n    return load().float()\n"
_FUNCTION = "build = load()\n"
_OBJECTIVE = "class {name}(Objective):\n    def __init__({arguments}): ...\n{name} = load()\n"


def _argument(parameter: inspect.Parameter) -> str:
    text, annotation = parameter.name, parameter.annotation
    if annotation is not parameter.empty:
        written = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        with suppress(SyntaxError):
            text += f": {ast.unparse(ast.parse(written, mode='eval'))}"
    if parameter.default is parameter.empty:
        return text
    try:
        return f"{text} = {ast.literal_eval(repr(parameter.default))!r}"
    except (ValueError, SyntaxError):
        return f"{text} = OWN_DEFAULT"


def _arguments(kind: type) -> str:
    parameters = inspect.signature(kind).parameters.values()
    settings = [_argument(each) for each in parameters if each.kind is each.KEYWORD_ONLY]
    if sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) != 1:
        raise UserError(f"{kind.__name__} must start as __init__(self, parts, *, ...), with settings after the *.")
    return ", ".join(["self", "parts", *(["*", *settings] if settings else [])])


class Live:
    """`role` is the key of a method's settings that it stands for, and `reference` that key's value.

    With `as_backbone` it may also be a function or a class that builds a module.
    """

    def __init__(self, thing: object, folder: Path, as_backbone: bool = False) -> None:
        thing = getattr(thing, "_orig_mod", thing)  # inside torch.compile's wrapper
        kind = thing if isinstance(thing, type) else type(thing)
        self.name = kind.__name__
        if as_backbone and callable(thing) and not isinstance(thing, nn.Module):
            self.role, self.name, body = "encoder", "build", _FUNCTION
        elif is_objective(thing):
            self.role, body = "objective", _OBJECTIVE.format(name=kind.__name__, arguments=_arguments(kind))
        elif isinstance(thing, nn.Module) and not is_objective(kind):
            self.role, body = "encoder", _MODULE.format(name=kind.__name__)
        else:
            raise UserError(f"{thing!r:.80} is neither a torch.nn.Module that encodes, nor a subclass of Objective.")
        self._thing, self._content = thing, Content(thing)
        self._file = folder / f"{self._content.digest}.py"
        self._file.write_text(_START.format(digest=self._content.digest) + body, encoding="utf-8")
        self.reference = f"{self._file}:{self.name}"

    def write(self) -> None:
        """Local modules go as they are in memory, which is what was hashed, and not as their files are by now."""
        modules = [
            each
            for each in self._content.own_modules
            if each.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ]
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            torch.save(self._thing, self._file.with_suffix(".live"), pickle_module=cloudpickle, pickle_protocol=4)
        except (pickle.PickleError, TypeError, RuntimeError, AttributeError) as error:
            raise UserError(
                f"{self.name} cannot be sent to the jobs: {str(error).splitlines()[0]} "
                "Build it in a file, and pass 'FILE.py:NAME'."
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
