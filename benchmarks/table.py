"""The table of measurements, and how it is written into a page."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

START, END = "<!-- measured: python -m benchmarks rewrites these rows -->\n", "<!-- end of measured -->\n"
_HEAD = ["| stage | this project | baseline | ratio |\n", "|---|---|---|---|\n"]


@dataclass(frozen=True)
class Row:
    """One measurement. `ratio` is how many times better this project does than the baseline, if they compare."""

    stage: str
    ours: str
    baseline: str = ""
    ratio: float | None = None

    def line(self) -> str:
        shown = ""
        if self.ratio is not None:
            decimals = 2 if self.ratio < 10 else 1 if self.ratio < 100 else 0
            shown = f"{math.floor(self.ratio * 10**decimals) / 10**decimals:g}x"  # never rounded up
        return f"| {self.stage} | {self.ours} | {self.baseline} | {shown} |"


def with_rows(page: str, rows: Iterable[Row]) -> str:
    """Return the page with each row in place of the line of the same stage. Other lines are kept."""
    before, rest = page.split(START)
    table, after = rest.split(END)
    lines = {line.split(" | ")[0]: line for line in table.splitlines(keepends=True)[3:] if line.strip()}
    lines |= {f"| {row.stage}": row.line() + "\n" for row in rows}
    return "".join([before, START, "\n", *_HEAD, *lines.values(), "\n", END, after])
