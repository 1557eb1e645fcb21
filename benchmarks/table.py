"""The table of results, and its place in a page."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

START, END = "<!-- measured: python -m benchmarks rewrites these rows -->\n", "<!-- end of measured -->\n"
_HEAD = ["| stage | this project | baseline | ratio | target | |\n", "|---|---|---|---|---|---|\n"]


@dataclass(frozen=True)
class Row:
    """`ratio` is how many times better this project does, so it should reach `target`."""

    stage: str
    ours: str
    baseline: str
    ratio: float
    target: float | None = None

    def line(self) -> str:
        decimals = 2 if self.ratio < 10 else 1 if self.ratio < 100 else 0
        shown = f"{math.floor(self.ratio * 10**decimals) / 10**decimals:g}"  # never rounded up to its target
        judged = (
            " | " if self.target is None else f"{self.target:g}x | {'met' if self.ratio >= self.target else 'missed'}"
        )
        return f"| {self.stage} | {self.ours} | {self.baseline} | {shown}x | {judged} |"


def with_rows(page: str, rows: Iterable[Row]) -> str:
    """A row replaces the one of its stage. The others stay."""
    before, rest = page.split(START)
    table, after = rest.split(END)
    lines = {line.split(" | ")[0]: line for line in table.splitlines(keepends=True)[3:] if line.strip()}
    lines |= {f"| {row.stage}": row.line() + "\n" for row in rows}
    return "".join([before, START, "\n", *_HEAD, *lines.values(), "\n", END, after])
