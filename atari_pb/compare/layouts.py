"""Converting a table of scores, in long or wide layout, to entries: rows that hold one score each."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from atari_pb.compare import headers
from atari_pb.compare.games import is_game
from atari_pb.compare.headers import MEAN, NORMALISED, RAW, SCORE, SPREAD, STATISTIC, letters, words
from atari_pb.compare.numbers import MISSING
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.errors import UserError, unknown_name

OTHER = "other:"
"""The prefix of columns that have no recognised role."""
_FEWEST_NUMBERED = 3


class _Columns:
    """The assignment of a table's columns to roles, such as game or seed. `left` holds the unassigned columns."""

    def __init__(self, sheet: pd.DataFrame, options: ReadOptions) -> None:
        self.sheet, self.options = sheet, options
        self.names = dict(enumerate(map(str, sheet.columns)))
        ignored = {at for name in options.ignored for at in self.called(name)}
        self.split = [self.called(name)[0] for name in options.split_by]
        self.left = {at: name for at, name in self.names.items() if at not in ignored}
        self.roles: dict[str, int] = {}
        for role, name in options.columns.items():
            self.take(role, self.called(name)[0])
        # A column named exactly after a role (`method`) takes priority over a synonym (`agent`).
        for at, name in sorted(self.left.items(), key=lambda item: headers.role_of(item[1]) != letters(item[1])):
            if (usual := headers.role_of(name)) and usual not in self.roles:
                self.take(usual, at)
        for at, name in list(self.left.items()):
            if "game" not in self.roles and any(map(is_game, self.cells(at)[:50])):
                self.take("game", at)
            elif self.numbers_the_rows(at) or (
                headers.is_index(name) and (not name or at == 0) and self.is_counter(at)
            ):
                del self.left[at]
                options.understood += [] if headers.is_index(name) else [f"{name!r} numbers the rows"]

    def called(self, name: str) -> list[int]:
        exact = [at for at, own in self.names.items() if own == name]
        if found := exact or [at for at, own in self.names.items() if own.casefold() == name.casefold()]:
            return found
        raise unknown_name("column", name, filter(None, self.names.values()))

    def cells(self, at: int) -> list[str]:
        return self.sheet.iloc[:, at].dropna().tolist()

    def is_counter(self, at: int) -> bool:
        return all(cell.isdecimal() for cell in self.cells(at) if cell)

    def numbers_the_rows(self, at: int) -> bool:
        cells = self.cells(at)
        if self.options.unit == "entry" and not headers.is_index(self.names[at]):  # JSON has no rows to number
            return False
        counts = ([str(first + row) for row in range(len(cells))] for first in (0, 1))
        return len(cells) >= _FEWEST_NUMBERED and cells in counts and not headers.is_measure(self.names[at])

    def has_numbers(self, at: int) -> bool:
        """Whether the column is empty or has any number. A column with a typo thus counts, and the typo is reported."""
        cells = [cell for cell in self.cells(at) if cell.casefold() not in MISSING]
        return not cells or any(cell.lstrip("'+-\N{MINUS SIGN}\N{EN DASH}.,$~<>(")[:1].isdigit() for cell in cells)

    def take(self, role: str, at: int) -> None:
        for other, name in list(self.left.items()):
            if name and other != at and name.casefold() == self.names[at].casefold():
                if self.cells(other) != self.cells(at):
                    raise _twice(name, self.options)
                del self.left[other]
        self.roles[role] = at
        self.left.pop(at, None)


def _twice(name: str, options: ReadOptions) -> UserError:
    return UserError(f"{options.path}: the column {name!r} is there twice. Remove or rename one.")


def _describes_another(name: str, others: set[frozenset[str]]) -> bool:
    """Whether the column is the spread or normalised form of another column, as `ours_std` is of `ours_mean`."""
    return bool(words(name) & (SPREAD | NORMALISED)) and words(name) - SPREAD - NORMALISED in others


def _score_columns(columns: _Columns, numeric: dict[int, str]) -> dict[int, str]:
    """Return the per-seed or per-method score columns. A single score column is assigned its role, and not returned."""
    options, long = columns.options, "method" in columns.roles
    bare = {frozenset(words(name) - MEAN) for name in numeric.values()}
    own = {
        at: name
        for at, name in numeric.items()
        if not (headers.is_measure(name) or headers.is_record(name) or headers.is_index(name))
        and not _describes_another(name, bare)
    }
    seeds = {at: name for at, name in own.items() if headers.method_and_seed(name)}
    if seeds and "seed" not in columns.roles and (long or len(seeds) == len(own)):
        return seeds
    # If some column is clearly a score, a column such as `GameScore` is a second candidate score, not a method.
    has_score = long or any(headers.is_measure(name) and words(name) & SCORE for name in numeric.values())
    measures = {
        at: name
        for at, name in numeric.items()
        if (headers.is_measure(name) or (has_score and words(name) & (SCORE | NORMALISED)))
        and not words(name) & STATISTIC
        and not headers.is_reference(name)
    }
    raw = {at: name for at, name in measures.items() if not words(name) & NORMALISED}
    candidates = measures if options.normalised else raw
    # Next to several method columns, `Mean` is the mean over those methods.
    only_means = all(words(name) <= MEAN | NORMALISED for name in candidates.values())
    if not long and only_means and len(own) > bool(candidates):
        return own
    if not candidates:
        if measures:
            raise UserError(f"{options.path}: {listed(measures.values())} is normalised. Add --normalise-by none.")
        raise UserError(f"{options.path} has no `score` column. Name it with --score-column.")
    plain = [at for at, name in candidates.items() if letters(name) == "score"]
    rivals = [name for at, name in candidates.items() if at not in plain]
    if plain and not any(words(name) & (RAW | NORMALISED) for name in rivals):
        if rivals:
            options.warn(f"{options.path}: the scores are from `score`, not {listed(rivals)}. See --score-column.")
    elif len(set(candidates.values())) > 1:
        offered = listed([*candidates.values(), *numeric.values()], 20)
        raise UserError(f"{options.path}: which of {offered} is the score? Say with --score-column.")
    columns.take("score", (plain or list(candidates))[0])
    return {}


def _labels(names: Iterable[str], columns: _Columns) -> list[dict[str, str]]:
    """Return the game, method or seed that each score column's name stands for."""
    names = list(names)
    if "game" not in columns.roles:
        columns.options.understood.append("one column per game")
        return [{"game": name} for name in names]
    counted = len(names) > 1 and names in ([str(first + at) for at in range(len(names))] for first in (0, 1))
    parts = [("", name) if counted else headers.method_and_seed(name) for name in names]
    if "seed" in columns.roles or not any(parts):
        columns.options.understood.append("one column per method")
        return [{"method": name} for name in names]
    columns.options.understood.append(f"one column per seed ({listed(names, 4)})")
    pairs = [part or (name, "0") for name, part in zip(names, parts, strict=True)]
    return [{"seed": seed} | ({"method": method} if method else {}) for method, seed in pairs]


def entries_of(sheet: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, bool]:
    """Return the entries as a table of text, and whether the layout was wide (several scores per row)."""
    columns = _Columns(sheet, options)
    roles, left = columns.roles, columns.left
    numeric = {at: name for at, name in left.items() if name and at not in columns.split and columns.has_numbers(at)}
    if "game" in roles:
        spread = {} if "score" in roles else _score_columns(columns, numeric)
    elif any(map(is_game, numeric.values())) and "score" not in roles:
        spread = {at: name for at, name in numeric.items() if not (headers.is_record(name) or headers.is_index(name))}
        if "method" not in roles and (texts := [at for at in left if not columns.has_numbers(at)]):
            columns.take("method", texts[0])
    else:
        raise UserError(f"{options.path} has no `game` column. Name it with --game-column.")
    if twice := [name for name, count in Counter(map(str.casefold, spread.values())).items() if count > 1]:
        raise _twice(twice[0], options)
    if "score" in roles and "clipped" in words(columns.names[roles["score"]]):
        options.warn(f"{options.path}: the scores look clipped, and normalisers are a game's own, unclipped points.")
    options.understood += [f"{role} from {columns.names[at] or f'column {at + 1}'!r}" for role, at in roles.items()]
    others = {columns.names[at] or f"column {at + 1}": at for at in [*left, *columns.split] if at not in spread}
    places = roles | {OTHER + name: at for name, at in others.items()}
    entries = sheet.iloc[:, list(places.values())].set_axis(list(places), axis=1).fillna("")
    if spread:
        options.check_size(len(sheet) * len(spread), len(others))
        labels = pd.DataFrame(_labels(spread.values(), columns)).fillna(options.method)
        if "method" in roles and "method" in labels:
            raise UserError(f"{options.path} has a `method` column but no `score` column. Name it with --score-column.")
        entries = entries.iloc[pd.RangeIndex(len(sheet)).repeat(len(spread))].assign(
            score=sheet.iloc[:, list(spread)].to_numpy().ravel(),
            **{role: labels[role].tolist() * len(sheet) for role in labels.columns},
        )
    return entries, bool(spread)
