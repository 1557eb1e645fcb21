"""Passing a module, a function that builds one, or an objective class from the caller's memory to the jobs.

The object is pickled to a temporary folder, beside a stub file that loads it. The workflow treats the stub as a user's
file, whose hash changes with the object's code. Editing the stub templates would therefore rename stored files.
"""

import ast
import copy
import copyreg
import inspect
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import nn

from atari_pb.errors import UserError
from atari_pb.user_code.live_source import LiveSource, is_own
from atari_pb.user_code.loading import IN_MEMORY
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
_OBJECTIVE = "class {name}(Objective):\n    def __init__({arguments}): ...\n{frozen}{name} = load()\n"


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


def _uncompiled(thing: Any) -> Any:
    """Unwrap a module from torch.compile, keeping the wrapper's hooks."""
    if not hasattr(thing, "_orig_mod"):
        return thing
    inner = copy.copy(thing._orig_mod)
    for name in (name for name in vars(inner) if name.startswith("_forward_") and "hooks" in name):
        outside, inside = vars(thing).get(name, {}), vars(inner)[name]
        vars(inner)[name] = type(inside)(outside | inside if "_pre_" in name else inside | outside)
    return inner


def _scripted(module: nn.Module) -> tuple[Any, ...]:
    torch.jit.save(module, stored := io.BytesIO())
    return torch.jit.load, (io.BytesIO(stored.getvalue()), "cpu")


class Live:
    """An in-memory object and its stub file. The method's settings refer to it as `{role: reference}`.

    With `as_backbone`, the object may also be a function or a class that builds a module.
    """

    def __init__(self, thing: object, folder: Path, as_backbone: bool = False) -> None:
        self._thing = thing = _uncompiled(thing)
        kind: Any = thing if isinstance(thing, type) else type(thing)
        self.name = thing.original_name if isinstance(thing, torch.jit.ScriptModule) else kind.__name__
        if as_backbone and callable(thing) and not isinstance(thing, nn.Module):
            self.role, self.name, body = "encoder", "build", _FUNCTION
        elif is_objective(thing):
            frozen = f"    frozen = {bool(kind.frozen)}\n" if is_objective(kind, "FineTuner") else ""
            self.role = "finetuner" if frozen else "objective"
            body = _OBJECTIVE.format(name=self.name, arguments=_arguments(kind), frozen=frozen)
        elif isinstance(thing, nn.Module) and not is_objective(kind):
            self.role, body = "encoder", _MODULE.format(name=self.name)
        else:
            raise UserError(f"{thing!r:.80} is neither a torch.nn.Module that encodes, nor a subclass of Objective.")
        self.file = folder / f"live{id(self)}.py"
        self.file.write_text(_START.format(digest=LiveSource(thing).digest) + body, encoding="utf-8")
        self.reference = f"{self.file}:{self.name}"
        IN_MEMORY[self.file] = self._copy if isinstance(thing, nn.Module) else thing

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except (pickle.PickleError, TypeError, RuntimeError, AttributeError) as error:
            raise UserError(
                f"{self.name} cannot be sent to the jobs: {str(error).splitlines()[0]} "
                "Build it in a file, and pass 'FILE.py:NAME'."
            ) from None

    def _copy(self) -> nn.Module:
        if isinstance(self._thing, torch.jit.ScriptModule):  # a deep copy's weights would not be leaf tensors
            load, arguments = _scripted(self._thing)
            return load(*arguments).float()
        held = (each for module in self._thing.modules() for each in vars(module).values())
        # torch cannot deep-copy a non-leaf tensor, such as weight_norm's.
        computed = {id(each): each.detach() for each in held if isinstance(each, torch.Tensor) and each.grad_fn}
        with self._sending():
            return copy.deepcopy(self._thing, computed).cpu().float()

    def write(self) -> None:
        """Pickle the object. Local modules are pickled by value, since their files may have changed since import."""
        by_value = cloudpickle.list_registry_pickle_by_value()
        with self._sending(), ExitStack() as undo:
            for name, module in list(sys.modules.items()):
                if getattr(module, "__name__", "") == name and name not in by_value and is_own(name):
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            for kind in (torch.jit.RecursiveScriptModule, torch.jit.TopLevelTracedModule):
                copyreg.pickle(kind, _scripted)
                undo.callback(copyreg.dispatch_table.pop, kind)
            torch.save(self._thing, self.file.with_suffix(".live"), pickle_module=cloudpickle, pickle_protocol=4)

    def forget(self) -> None:
        del IN_MEMORY[self.file]
