"""Finding the table of scores in a CSV, TSV, Markdown or JSON file."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from itertools import islice, pairwise

import pandas as pd

from atari_pb.compare.games import is_game
from atari_pb.compare.headers import role_of
from atari_pb.compare.json_sheet import json_sheet
from atari_pb.compare.numbers import is_number
from atari_pb.compare.request import ReadOptions
from atari_pb.errors import UserError
from atari_pb.files import decode_text

LARGEST_FILE = 20_000_000
_HEADER_WITHIN = 50
_PADDING = " \t\r\n\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff"
_EMPHASIS = re.compile(r"(?<!\S)(\*{1,3}|__?|`)(?=[^*_])(.{1,200}?)\1(?!\S)")
_RULE = re.compile(r"[-:=`+]*")


def _text(options: ReadOptions) -> str:
    path = options.path
    with path.open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    if content.startswith(b"\x1f\x8b") and len(content) <= LARGEST_FILE:
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(LARGEST_FILE + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"{path} is a damaged gzip file ({error}). Copy or pack it again.") from None
    if len(content) > LARGEST_FILE:
        raise UserError(f"{path} holds more than {LARGEST_FILE:,} bytes, the limit. Keep only each run's final score.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")) or content[257:263] == b"ustar\0":
        raise UserError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    return unicodedata.normalize("NFKC", decode_text(content)).replace("\0", "").rstrip("\x1a")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells. `pandas.read_csv` gives no line numbers, and pads truncated rows."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip(_PADDING) for cell in cells]
        if delimiter == "|":
            cells = [_EMPHASIS.sub(r"\2", cell).replace("\\_", "_").replace("\\*", "*") for cell in cells]
        if not _RULE.fullmatch("".join(cells)):
            yield reader.line_num, cells


def _header_fit(header: list[str], below: list[str], options: ReadOptions) -> tuple[bool, bool] | None:
    """Return whether `header` names a game column and whether `below` fits it, or None if it is not a header."""
    flagged = options.columns.get("game", "").casefold()
    named = [at for at, cell in enumerate(header) if cell and (role_of(cell) == "game" or cell.casefold() == flagged)]
    under = [at for at, cell in enumerate(below[: len(header)]) if is_game(cell)]
    across, filled = sum(map(is_game, header)), list(filter(None, header))
    if named:
        return (True, bool(set(named) & set(under))) if len(filled) > 1 else None
    if across and not under and (across > 1 or {"method", "seed"} & set(map(role_of, header))):
        return False, any(map(is_number, below))
    others = [cell for at, cell in enumerate(header) if cell and at not in under]
    if across or not others or not under or not any(map(is_number, below)):
        return None
    # If the row has text in the game column and only numbers in the others, it is data and not a header.
    return None if header[under[0]] and all(map(is_number, others)) else (False, True)


def _delimited(text: str, options: ReadOptions) -> pd.DataFrame:
    candidates = []
    for delimiter in "\t;,|":
        top = [*islice(_rows(text, delimiter), _HEADER_WITHIN), (0, [])]
        for (line, header), (_, below) in pairwise(top):
            if fit := _header_fit(header, below, options):
                candidates.append((fit, -line, len(header), delimiter, header))
    if not candidates:
        raise UserError(
            f"{options.path} has no header with a `game` column. Give columns method, game, seed and score, "
            "or one row per game and one column per method, or name the column with --game-column."
        )
    _, above, _, delimiter, header = max(candidates, key=lambda candidate: candidate[:3])
    width, rows = max(at for at, name in enumerate(header) if name) + 1, {}
    for line, cells in _rows(text, delimiter):
        if line <= -above or cells == header or (delimiter == "|" and len(cells) == 1):  # one cell: Markdown prose
            continue
        first, has_scores = next(filter(None, cells)), any(map(is_number, cells[1:]))
        if first.startswith("#") and not (has_scores and first[1:2].isdigit()):  # `#1 ours` is not a comment
            if has_scores:
                options.warn(f"{options.path}: rows that start with # are comments, and are left out.")
        elif first.startswith("Note:"):
            options.warn(f"{options.path}, line {line}: '{first[:30]}' is a note, and is left out.")
        elif any(cells[width:]):
            raise options.refusal(line, "it has more cells than the header. Is a decimal comma unquoted?")
        else:
            rows[line] = cells[:width]
    options.check_size(len(rows), width)
    options.understood.append({"\t": "TSV", "|": "Markdown"}.get(delimiter, "CSV"))
    sheet = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).reindex(columns=range(width))
    sheet.attrs["delimiter"] = delimiter
    return sheet.astype(object).set_axis(header[:width], axis=1)


def read_sheet(options: ReadOptions) -> pd.DataFrame:
    """Return the cells as text, indexed by row number. Cells that are missing from a short row are NaN."""
    text = _text(options)
    if re.match(r'\s*(\{\s*["}]|\[\s*[\[{\]])', text):
        return json_sheet(text, options)
    options.check_size(max(text.count("\n"), text.count("\r")), 1)
    try:
        return _delimited(text, options)
    except csv.Error as error:
        raise UserError(f"{options.path} cannot be read as a table ({error}). Is a quotation mark left open?") from None
