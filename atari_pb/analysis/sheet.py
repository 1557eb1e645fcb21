"""Finding the table of scores in a text file, however it was saved."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from atari_pb.errors import UserError
from atari_pb.files import decode_text
from atari_pb.suites.atari.games import find_game

LARGEST_FILE = 20_000_000
_HEADER_WITHIN = 50
_ROLES = {
    "game": ("game", "games", "gamename", "env", "envid", "envname", "environment", "task"),
    "score": ("score", "scores", "rawscore", "return", "meanscore", "meanreturn", "episodereturn"),
    "method": ("method", "methods", "algorithm", "algo", "agent", "model"),
    "seed": ("seed", "seeds", "run"),
    "pretrain_seed": ("pretrainseed",),
    "scenario": ("scenario",),
    "variant": ("variant",),
    "distribution": ("distribution",),
    "normalized_by": ("normalizedby",),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
Row = tuple[int, list[str]]
"""A line's number and its cells."""


def letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


@dataclass
class Sheet:
    delimiter: str
    header: list[str]
    columns: dict[str, int]
    """Where each known role stands."""
    rows: list[Row]


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip(" \t\r\n\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\ufeff") for cell in cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from None


def _is_game(text: str) -> bool:
    try:
        return bool(find_game(text))
    except UserError:
        return False


def _columns(header: list[str], below: list[str]) -> dict[str, int]:
    """The roles of a header's cells, or nothing if it is no header."""
    columns: dict[str, int] = {}
    # A role's own name beats its other names, which may then be those of methods.
    for place, cell in sorted(enumerate(header), key=lambda item: letters(item[1]) not in map(letters, _ROLES)):
        if role := _ROLE_OF.get(letters(cell)):
            columns.setdefault(role, place)
    unnamed = [place for place, cell in enumerate(below[: len(header)]) if not header[place] and _is_game(cell)]
    if "game" not in columns and unnamed and not any(header[: unnamed[0]]):
        columns["game"] = unnamed[0]  # as pandas saves an index
    others = [cell for place, cell in enumerate(header) if cell and place != columns.get("game")]
    return columns if "game" in columns and others else {}


def read_sheet(path: Path) -> Sheet:
    with path.open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise UserError(f"{path} is larger than {LARGEST_FILE:,} bytes, which is the limit for a file of scores.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UserError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    text = unicodedata.normalize("NFKC", decode_text(content)).rstrip("\x1a\0")
    candidates = []
    for delimiter in "\t;,|":
        top = [*islice(_rows(text, delimiter, path), _HEADER_WITHIN), (0, [])]
        for (line, header), (_, below) in pairwise(top):
            if columns := _columns(header, below):
                under = below[columns["game"]] if len(below) > columns["game"] else ""
                # A title may name the columns too, but no game stands under it.
                candidates.append(
                    (
                        (bool(header[columns["game"]]), _is_game(under), -line, len(header)),
                        Sheet(delimiter, header, columns, []),
                    )
                )
    if not candidates:
        raise UserError(
            f"{path} has no header with a `game` column. Give columns method, game, seed and score, "
            "or a game a row and a method a column."
        )
    (*_, above, _), sheet = max(candidates, key=lambda candidate: candidate[0])
    names = [letters(cell) for cell in sheet.header if cell]
    if twice := [cell for cell in sheet.header if cell and letters(cell) and names.count(letters(cell)) > 1]:
        raise UserError(f"{path}, line {-above}: the column '{twice[0]}' is there twice.")
    sheet.rows = [
        (line, cells)
        for line, cells in _rows(text, sheet.delimiter, path)
        if line > -above and cells != sheet.header and not re.fullmatch(r"#.*|[-:=`]*", "".join(cells), re.DOTALL)
    ]
    return sheet
