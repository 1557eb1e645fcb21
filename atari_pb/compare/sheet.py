"""Finding the table of scores in a file, however it was saved."""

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


def _text(request: ReadOptions) -> str:
    path = request.path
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
    """Each line's number and cells. `pandas.read_csv` gives no line numbers, and fills a row that was cut short."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip(_PADDING) for cell in cells]
        if delimiter == "|":
            cells = [_EMPHASIS.sub(r"\2", cell).replace("\\_", "_").replace("\\*", "*") for cell in cells]
        if not _RULE.fullmatch("".join(cells)):
            yield reader.line_num, cells


def _likeness(header: list[str], below: list[str], request: ReadOptions) -> tuple[bool, bool] | None:
    """Whether a header names its games, and whether the next row bears it out. None if it is no header."""
    flagged = request.columns.get("game", "").casefold()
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
    # Above a game, a name followed by nothing but numbers is the first row of a file without a header.
    return None if header[under[0]] and all(map(is_number, others)) else (False, True)


def _delimited(text: str, request: ReadOptions) -> pd.DataFrame:
    candidates = []
    for delimiter in "\t;,|":
        top = [*islice(_rows(text, delimiter), _HEADER_WITHIN), (0, [])]
        for (line, header), (_, below) in pairwise(top):
            if likeness := _likeness(header, below, request):
                candidates.append((likeness, -line, len(header), delimiter, header))
    if not candidates:
        raise UserError(
            f"{request.path} has no header with a `game` column. Give columns method, game, seed and score, "
            "or a game a row and a method a column, or name the column with --game-column."
        )
    _, above, _, delimiter, header = max(candidates, key=lambda candidate: candidate[:3])
    width, rows = max(at for at, name in enumerate(header) if name) + 1, {}
    for line, cells in _rows(text, delimiter):
        if line <= -above or cells == header or (delimiter == "|" and len(cells) == 1):  # Markdown's prose
            continue
        first, has_scores = next(filter(None, cells)), any(map(is_number, cells[1:]))
        if first.startswith("#") and not (has_scores and first[1:2].isdigit()):  # `#1 ours` is a name
            if has_scores:
                request.warn(f"{request.path}: rows that start with # are comments, and are left out.")
        elif first.startswith("Note:"):
            request.warn(f"{request.path}, line {line}: '{first[:30]}' is no game's row, and is left out.")
        elif any(cells[width:]):
            raise request.refusal(line, "it has more cells than the header. Is a decimal comma unquoted?")
        else:
            rows[line] = cells[:width]
    request.check_size(len(rows), width)
    request.understood.append({"\t": "TSV", "|": "Markdown"}.get(delimiter, "CSV"))
    sheet = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object).reindex(columns=range(width))
    sheet.attrs["delimiter"] = delimiter
    return sheet.astype(object).set_axis(header[:width], axis=1)


def read_sheet(request: ReadOptions) -> pd.DataFrame:
    """The cells as text, indexed by their rows' numbers. Those that a short row lacks are NaN."""
    text = _text(request)
    if re.match(r'\s*(\{\s*["}]|\[\s*[\[{\]])', text):
        return json_sheet(text, request)
    request.check_size(max(text.count("\n"), text.count("\r")), 1)
    try:
        return _delimited(text, request)
    except csv.Error as error:
        raise UserError(f"{request.path} is no table ({error}). Is a quotation mark left open?") from None
