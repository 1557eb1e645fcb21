"""Write docs/settings.md from the settings' own descriptions: `python docs/make_settings.py`."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel

from atari_pb.config.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
_INTRODUCTION = """# Every setting

These are the keys of [`config.yaml`](../config.yaml), with the paper's values. [Configuration](configuration.md) says
how to change them, and [Objectives](objectives.md) has each objective's own options. `python docs/make_settings.py`
writes this page from the descriptions in the code.
"""
_LONGEST_VALUE = 40


@cache
def _descriptions(section: type) -> dict[str, str]:
    """The strings under its fields. Pydantic could read them too, but then every job would pay for that."""
    if section is Settings or not section.__module__.startswith("atari_pb"):
        return {}
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _section_in(kind: Any) -> type[BaseModel] | None:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind
    return next(filter(None, map(_section_in, get_args(kind))), None)


def _shown(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, width=10_000, sort_keys=False).strip()[1:-1]
    return "" if value is None else f"`{text}`" if len(text) <= _LONGEST_VALUE else "see the file"


def _rows(section: type[BaseModel], values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for name, field in section.model_fields.items():
        key, inner = prefix + name, _section_in(field.annotation)
        described = next((found[name] for base in section.__mro__ if name in (found := _descriptions(base))), None)
        if described:
            yield key, _shown(values.get(name)), described
        elif not inner:
            raise ValueError(f"{key} has no description. Write a string under its field in {section.__name__}.")
        if inner and not described:
            yield from _rows(inner, values.get(name) or {}, f"{key}.")
        elif inner and not prefix:  # a table of sections
            yield from _rows(inner, {}, f"{key}.NAME.")


def page() -> str:
    values = yaml.safe_load((PAGE.parents[1] / "config.yaml").read_text())
    order = ["", *values]

    def heading(row: tuple[str, str, str]) -> str:
        return row[0].partition(".")[0] if "." in row[0] else ""

    lines = [_INTRODUCTION]
    for name, rows in groupby(sorted(_rows(Settings, values), key=lambda row: order.index(heading(row))), heading):
        lines += [f"## `{name}`\n"] * bool(name) + ["| key | value | meaning |", "|---|---|---|"]
        lines += [*(f"| `{key}` | {value} | {meaning} |" for key, value, meaning in rows), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
