"""Hashing the code of an in-memory class or function, which may have no file. `behaviour.py` detects other changes."""

import copyreg
import dis
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from torch import Tensor, nn

from atari_pb.user_code.hashing import code_hash, is_local

# Attributes that Python adds to a class, some only once it is pickled or inspected. They are not hashed.
_BOOKKEEPING = {
    "__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__annotations__",
    "__qualname__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl",
}  # fmt: skip


def is_own(module_name: str | None) -> bool:
    """Whether the module is a notebook, a script or a local file. Installed code is hashed by its name alone."""
    if module_name == "__main__" or module_name not in sys.modules:
        return True
    file = getattr(sys.modules[module_name], "__dict__", {}).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and is_local(Path(file).resolve())


def _named(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in code.co_consts:
        yield from _named(inner, *operations) if isinstance(inner, CodeType) else ()


class LiveSource:
    """A hash of an object's code. `digest` is the same in every process, and ignores line numbers."""

    def __init__(self, thing: object) -> None:
        self._hash, self._seen = hashlib.sha256(), dict[int, tuple[int, object]]()
        self._add(thing)
        self.digest = self._hash.hexdigest()[:16]

    def _add(self, thing: Any) -> None:
        if thing is None or type(thing) in (bool, int, float, complex, str, bytes):
            self._hash.update(repr(thing).encode() + b"\0")
        elif type(thing) in (tuple, list):
            self._add(len(thing))
            for item in thing:
                self._add(item)
        elif id(thing) in self._seen:
            self._add(("again", self._seen[id(thing)][0]))
        else:
            self._seen[id(thing)] = (len(self._seen), thing)  # kept, so that its id is not used again
            self._add(self._parts(thing))

    def _parts(self, thing: Any) -> object:
        if isinstance(thing, Tensor | nn.Module):
            return type(thing)
        if type(thing) in (dict, MappingProxyType):
            return list(thing.items())
        if isinstance(thing, set | frozenset):
            return sorted(LiveSource(item).digest for item in thing)
        if isinstance(thing, ModuleType | type | FunctionType):
            return self._code_parts(thing)
        if isinstance(thing, CodeType):
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        if isinstance(thing, staticmethod | classmethod):
            return thing.__func__
        if isinstance(thing, property | cached_property):
            return thing.fget if isinstance(thing, property) else thing.func
        try:
            reduced = copyreg.dispatch_table.get(type(thing), lambda each: each.__reduce_ex__(4))(thing)
        except TypeError:  # a lock, a file and the like
            return type(thing)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _code_parts(self, thing: ModuleType | type | FunctionType) -> object:
        home = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
        own = is_own(home)
        if isinstance(thing, ModuleType):
            return [item for item in vars(thing).items() if not item[0].startswith("__")] if own else home
        if isinstance(thing, type):
            members = [item for item in vars(thing).items() if item[0] not in _BOOKKEEPING]
            return (thing.__name__, thing.__bases__, members) if own else (home, thing.__qualname__)
        if not own and "<" not in thing.__qualname__:
            return home, thing.__qualname__
        code, scope = thing.__code__, thing.__globals__
        used = [(name, scope[name]) for name in _named(code, "LOAD_GLOBAL", "LOAD_NAME") if name in scope]
        specs = (importlib.util.find_spec(name.partition(".")[0]) for name in _named(code, "IMPORT_NAME") if name)
        files = [Path(spec.origin).resolve() for spec in specs if spec and spec.origin and spec.origin.endswith(".py")]
        imported = [
            code_hash(each)
            for file in filter(is_local, files)
            for each in (sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file])
        ]
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        return code, thing.__defaults__, thing.__kwdefaults__, closure, used, imported
