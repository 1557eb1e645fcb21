"""Write docs/api.md from the docstrings of the public names: `python docs/make_api.py`."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, get_origin

import atari_pb
from atari_pb import objectives
from atari_pb.api.evaluation import Evaluation
from atari_pb.data.slice_file import Slice

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """# The Python API

`python docs/make_api.py` writes this page from the docstrings. [From Python](python.md) shows these names in use.
"""


def _signature(function: Any) -> str:
    """The parameters with their defaults, and without their types."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if (is_property or inspect.isfunction(member)) and member.__doc__ and not name.startswith("_"):
            yield f"- `{name}{'' if is_property else _signature(member)}`: {' '.join(member.__doc__.split())}"


def _entry(name: str, value: Any, called: bool = True) -> str:
    if not callable(value) or get_origin(value):  # a constant, or an alias of a type
        return f"### `{name}`\n\n`{name} = {value}`\n"
    if not value.__doc__:
        raise ValueError(f"{name} is public, and has no docstring.")
    called &= not (inspect.isclass(value) and issubclass(value, Exception))
    members = "\n".join(_members(value)) if inspect.isclass(value) else ""
    parts = [f"### `{name}`", called and f"`{name}{_signature(value)}`", inspect.cleandoc(value.__doc__), members]
    return "\n\n".join(part for part in parts if part) + "\n"


def page() -> str:
    lines = [_INTRODUCTION, "## `atari_pb`\n"]
    lines += [_entry(name, getattr(atari_pb, name)) for name in sorted(atari_pb.__all__, key=str.lower)]
    lines += [
        "## What those functions return\n",
        _entry("Evaluation", Evaluation, False),
        _entry("Slice", Slice, False),
    ]
    lines += ["## `atari_pb.objectives`\n"]
    lines += [_entry(name, getattr(objectives, name)) for name in objectives.__all__ if name not in atari_pb.__all__]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
