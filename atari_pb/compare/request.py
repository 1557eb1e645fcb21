"""The options for reading a score file, and the record of how it was read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from atari_pb.errors import UserError

MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 2_000_000, 10_000, 10_000_000


@dataclass
class ReadOptions:
    path: Path
    warn: Callable[[str], None]
    scenario: str | None = None
    """Filters the rows if the file has a scenario column, and otherwise sets the scenario of all rows."""
    decimal: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column for each role that the user named with a flag, such as `--game-column`."""
    split_by: Sequence[str] = ()
    ignored: Sequence[str] = ()
    normalised: bool = False
    """Whether the scores are normalised already."""
    understood: list[str] = field(default_factory=list)
    """One clause for each decision made in reading the file, to be shown to the user."""
    unlike_the_papers: bool = False
    """Whether the file says that some runs differ from the paper's protocol in their data or episode length."""
    references: dict[tuple[str, str], float] = field(default_factory=dict)
    """The random and reference scores that the file itself lists, by (column, game)."""
    unit: str = "line"
    """The word for a position in the file, in messages: "line", or "entry" for JSON."""

    @property
    def method(self) -> str:
        """The default method name, for a file that names no method."""
        return Path(self.path.name.removesuffix(".gz")).stem

    def check_size(self, rows: int, columns: int) -> None:
        if rows > MOST_ROWS or columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
            raise UserError(
                f"{self.path} exceeds the limit of {MOST_ROWS:,} rows, {MOST_COLUMNS:,} columns or {MOST_CELLS:,} "
                "cells. Keep only each run's final score."
            )

    def refusal(self, row: object, problem: object) -> UserError:
        text = str(problem)
        return UserError(f"{self.path}, {self.unit} {row}: {text}{'' if text.endswith(('.', '?')) else '.'}")


def listed(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(str(name)[:50]) for name in dict.fromkeys(names)]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")
