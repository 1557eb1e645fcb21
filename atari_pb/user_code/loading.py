"""Importing a user's Python file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from atari_pb.errors import UserError, unknown_name
from atari_pb.user_code.hashing import import_roots, local_modules

IN_MEMORY: dict[Path, Any] = {}
"""The object behind each stub file that `live.py` wrote, in the process that holds the object."""


@contextmanager
def neighbours_importable(file: Path | None) -> Iterator[None]:
    """Make the file's imports resolve to the local modules that were hashed, and not to others of the same name."""
    if file is None:
        yield
        return
    for name, path in local_modules(file).items():
        if name in sys.modules and Path(getattr(sys.modules[name], "__file__", None) or "").resolve() != path:
            del sys.modules[name]
    # Write no bytecode: Python validates it by size and mtime in seconds, and so may miss a quick edit.
    before = sys.path, sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [*import_roots(file), *sys.path], True
    try:
        yield
    finally:
        added = [entry for entry in sys.path if entry not in (*import_roots(file), *before[0])]  # by the user's code
        sys.path, sys.dont_write_bytecode = before
        sys.path += added


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"{path} is not a Python file.")
    module = ModuleType(f"atari_pb_user_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    with neighbours_importable(path):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def load_from_file(path: Path, name: str) -> Any:
    if path in IN_MEMORY:
        return IN_MEMORY[path]
    if not hasattr(module := import_file(path), name):
        known = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{path} does not define {name}. {unknown_name('function', name, known) if known else ''}")
    return getattr(module, name)
