"""The list of all figures and tables, collected from the `OUTPUTS` of each file in `figures/` and `tables/`."""

import re
from collections.abc import Iterable
from importlib import import_module
from pkgutil import iter_modules

from atari_pb.report import figures, tables
from atari_pb.report.figures.by_variant import own_variants
from atari_pb.report.output import Output


def _page_order(output: Output) -> tuple[bool, str]:
    """Sort the paper's main figure first, and the other outputs in numeric order (fig9 before fig10)."""
    return output.name != "fig4", re.sub(r"\d+", lambda number: number[0].zfill(4), output.name)


_MODULES = (module for folder in (figures, tables) for module in iter_modules(folder.__path__, f"{folder.__name__}."))
OUTPUTS: list[Output] = sorted(
    (each for module in _MODULES for each in import_module(module.name).OUTPUTS), key=_page_order
)
PUBLISHED = [output for output in OUTPUTS if output.published]


def outputs_of(study: str, variants: Iterable[str]) -> list[Output]:
    return [output for output in (*OUTPUTS, *own_variants(variants)) if output.study == study]
