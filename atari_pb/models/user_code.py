"""Importing a user's Python file."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from atari_pb.errors import UserError


def load_from_file(path: Path, name: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"atari_pb_user_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise UserError(f"{path} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise UserError(f"{path} does not define {name}.")
    return getattr(module, name)
