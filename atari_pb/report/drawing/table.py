"""Writing a table with its caption as CSV and LaTeX. Text is escaped in both."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from atari_pb.files import write_text
from atari_pb.report.drawing.latex import definitions, label_key, latex_escape

NOTE = "Note:"
_RULES = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
_WRAPPED_FROM = 45
_MOST_ROWS_ON_A_PAGE = 60


@dataclass
class Table:
    columns: Sequence[str]
    rows: list[list[Any]]
    note: str


def _absent(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and math.isnan(value))


def _cleaned(value: float) -> float:
    """Round floating-point residue to zero."""
    return 0.0 if abs(value) < 1e-12 else value


def _csv_cell(value: Any) -> Any:
    if _absent(value):
        return ""
    if isinstance(value, float):
        return f"{_cleaned(value):.10g}"
    # Prefix a quote to text that a spreadsheet would run as a formula.
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value


def csv_text(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in [columns, *rows])
    return text.getvalue()


def frame_table(frame: Any) -> Table:
    return Table(list(frame.columns), list(map(list, frame.itertuples(index=False))), "")


def frame_csv(frame: Any) -> str:
    return csv_text(frame.columns, frame.itertuples(index=False))


def readable(value: Any) -> str:
    if _absent(value):
        return ""
    if not isinstance(value, float):
        return value if isinstance(value, str) else str(value)
    if (value := _cleaned(value)) == round(value):
        return f"{value:.0f}"
    if abs(value) < 1e-3:
        return f"{Decimal(f'{value:.2g}'):f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def latex_text(table: Table, caption: str, name: str) -> str:
    """Return the table as LaTeX, which needs graphicx, or longtable for a long table. booktabs is optional."""

    def line(row: Iterable[Any]) -> str:
        return " & ".join(latex_escape(readable(value)) for value in row) + r" \\"

    def alignment(column: Sequence[Any]) -> str:
        if not any(isinstance(value, str) for value in column):
            return "r"
        return "p{7cm}" if max(len(readable(value)) for value in column) > _WRAPPED_FROM else "l"

    layout = "".join(alignment([row[number] for row in table.rows]) for number in range(len(table.columns)))
    caption = re.sub(r"^Table \d+\. ", "", caption)  # LaTeX numbers the table itself
    title = rf"\caption{{{latex_escape(f'{caption} {table.note}')}}}" + label_key("tab", name)
    head, body = [r"\toprule", line(table.columns), r"\midrule"], [*map(line, table.rows), r"\bottomrule"]
    if len(table.rows) > _MOST_ROWS_ON_A_PAGE:
        start = [
            r"% Needs \usepackage{longtable,booktabs}",
            r"{\scriptsize",
            _RULES,
            rf"\begin{{longtable}}{{{layout}}}",
            title + r" \\",
        ]
        lines = [*start, *head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}}"]
    else:
        start = [
            r"% Needs \usepackage{graphicx,booktabs}",
            r"\begin{table}",
            _RULES,
            r"\centering\small",
            title,
            r"\smallskip",
        ]
        fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        lines = [*start, fit, rf"\begin{{tabular}}{{{layout}}}", *head, *body, r"\end{tabular}}", r"\end{table}"]
    return "\n".join([lines[0], *definitions(lines), *lines[1:]]) + "\n"


def save(table: Table, caption: str, stem: Path) -> None:
    """Write the table as CSV and LaTeX. The CSV's last row is the note."""
    note = [f"{NOTE} {' '.join(table.note.split())}", *[""] * (len(table.columns) - 1)]
    write_text(Path(f"{stem}.csv"), csv_text(table.columns, [*table.rows, note]))
    write_text(Path(f"{stem}.tex"), latex_text(table, caption, stem.name))
