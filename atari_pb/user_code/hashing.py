"""Hashing a user's code without running it."""

import ast
import csv
import os
import sys
import sysconfig
from collections.abc import Collection, Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from atari_pb.errors import UserError
from atari_pb.specs.jobs import digest

_INSTALLED = (Path(sysconfig.get_path("stdlib")), Path(__file__).resolve().parents[1])


def split_reference(reference: str) -> tuple[Path, str]:
    """Split `file.py:name` into the file and the name, which is empty for a file alone."""
    file, _, name = reference.rpartition(":")
    return (Path(file).expanduser(), name) if file.endswith(".py") else (Path(reference).expanduser(), "")


def parse(path: Path) -> ast.Module:
    if not path.is_file():
        raise UserError(f"There is no Python file at {path}.")
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}.") from None


@cache
def _installed_in(folder: Path) -> set[Path]:
    """Return the files that this folder's RECORD metadata lists, as after `pip install --target`."""
    records = (record.read_text(errors="replace").splitlines() for record in folder.glob("*.dist-info/RECORD"))
    return {folder / row[0] for record in records for row in csv.reader(record) if row}


def is_local(path: Path) -> bool:
    """Whether the file is user code, and not part of the standard library, an installed package or Atari-PB."""
    installed = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, _INSTALLED))
    return not (installed or any(path in _installed_in(folder) for folder in path.parents))


def import_roots(file: Path) -> list[str]:
    """The folders searched first for a user's imports: the file's own folder, then the working directory."""
    return [str(file.resolve().parent), str(Path.cwd())]


def _imported_names(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            yield from (".".join(filter(None, [*above, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (
                name.value for name in node.args[:1] if isinstance(name, ast.Constant) and isinstance(name.value, str)
            )


def _added_roots(file: Path) -> list[str]:
    """Guess the folders that a file adds to `sys.path`: those that it names, and its parent folders."""
    nodes = list(ast.walk(parse(file)))
    if not any(isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path" for node in nodes):
        return []
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    bases = [Path.cwd(), *file.resolve().parents[:3]]
    return [str(base / text) for base in bases for text in ("", *texts) if os.path.isdir(base / text)]  # noqa: PTH112


def _found(name: str, search: list[str]) -> Iterator[tuple[str, Path]]:
    """The local files that importing a dotted name runs."""
    parts = name.split(".")
    if parts[0] in ("atari_pb", *sys.builtin_module_names):
        return
    for depth, part in enumerate(parts):
        # An editable install may register its own import finder.
        finders = [] if depth else [finder for finder in sys.meta_path if "editable" in repr(finder).lower()]
        specs = (PathFinder.find_spec(part, search), *(finder.find_spec(part, None) for finder in finders))
        if (spec := next(filter(None, specs), None)) is None:
            return
        if spec.origin:
            if not (spec.origin.endswith(".py") and is_local(path := Path(spec.origin).resolve())):
                return
            yield ".".join(parts[: depth + 1]), path
        search = list(spec.submodule_search_locations or ())


def local_modules(file: Path, package: str = "") -> dict[str, Path]:
    """The local modules that the file imports, directly or through each other, by name."""
    search, modules = [*import_roots(file), *sys.path, *_added_roots(file)], dict[str, Path]()
    waiting = [(file, package)]
    while waiting:
        for imported in _imported_names(*waiting.pop()):
            for name, path in _found(imported, search):
                if name not in modules and path != file.resolve():
                    modules[name] = path
                    waiting.append((path, name if path.stem == "__init__" else name.rpartition(".")[0]))
    return modules


def _plain(node: Any) -> Any:
    if isinstance(node, list):
        return [
            _plain(item) for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node) if value is not None}
        return [type(node).__name__, {name: value for name, value in fields.items() if value != []}]
    return repr(node)


def code_hash(file: Path, package: str = "") -> str:
    """Hash the code of a file and its local imports, ignoring comments, docstrings, layout and Python's version."""
    own = _plain(parse(file))
    imported = {name: _plain(parse(path)) for name, path in local_modules(file, package).items()}
    return digest([own, imported] if imported else own)


def module_hash(module: ModuleType, covered: Collection[Path] = ()) -> str:
    """Hash a module that is local, or that pip installed from a folder or a URL. Return "" for any other module."""
    file = Path(getattr(module, "__file__", None) or "").resolve()
    if file.suffix != ".py" or file in covered or module.__name__.partition(".")[0] == "atari_pb":
        return ""
    if is_local(file):
        return code_hash(file, module.__package__ or "")
    site = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    for origin in site.glob("*.dist-info/direct_url.json"):
        record = origin.with_name("RECORD")
        rows = [row for row in csv.reader(record.read_text().splitlines()) if row] if record.exists() else []
        if any(site / row[0] == file for row in rows):
            return digest(sorted(row for row in rows if row[0].endswith(".py")))
    return ""
