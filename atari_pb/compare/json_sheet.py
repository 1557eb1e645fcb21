"""Converting JSON to a table. The JSON may be a list of records, JSON Lines, or scores nested by game and method."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from atari_pb.compare.games import is_game
from atari_pb.compare.headers import SCORE, is_measure, method_and_seed, role_of, words
from atari_pb.compare.numbers import NO_RUN
from atari_pb.compare.request import ReadOptions
from atari_pb.errors import UserError

DEEPEST = 8
Row = tuple[int, dict[str, Any]]


def _too_deep(options: ReadOptions) -> UserError:
    return UserError(f"{options.path} is nested more than {DEEPEST} deep, the limit. Save a list of flat records.")


def _parse(text: str, options: ReadOptions) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):  # JSON would keep the last one
            twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise UserError(f"{options.path}: the key {twice!r} is there twice. Remove or rename one.")
        return values

    # Numbers stay text, as in any other sheet.
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_float=str, parse_int=str, parse_constant=str)
    line = 0
    try:
        try:
            return decoder.decode(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or "\n" in text[: error.pos].strip():
                raise
        records = []
        for line, record in enumerate(text.split("\n")):  # noqa: B007
            records += [decoder.decode(record)] if record.strip() else []
        return records
    except json.JSONDecodeError as error:
        raise options.refusal(line + error.lineno, f"this is not valid JSON ({error.msg})") from None
    except RecursionError:
        raise _too_deep(options) from None


def _leaves(value: Any, options: ReadOptions, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if len(keys) > DEEPEST:
        raise _too_deep(options)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, options, (*keys, _cell(key[:200])))
    else:
        yield keys, value


def _records(records: list[Any], options: ReadOptions) -> Iterator[Row]:
    """Yield a row for each record. A record with lists of scores, steps or seeds gives a row for each element."""
    points = 0
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise options.refusal(number, 'it should look like {"game": "Pong", "seed": 0, "score": 20}')
        row = {".".join(keys): value for keys, value in _leaves(record, options)}
        lists = {
            name: value
            for name, value in row.items()
            if isinstance(value, list)
            and (role_of(name) or is_measure(name) or words(name) & SCORE or name in options.columns.values())
        }
        if len(set(map(len, lists.values()))) > 1 or not all(lists.values()):
            raise options.refusal(number, f"the lists {', '.join(lists)} are empty or differ in length")
        if lists and not any(role_of(name) or name == options.columns.get("step") for name in lists):
            if "seed" in map(role_of, row) or "seed" in options.columns:
                raise options.refusal(number, "one run has a list of scores. Give its mean, or a list `steps` with it")
            lists["seed"] = list(range(len(next(iter(lists.values())))))
        options.check_size(points := points + max(map(len, lists.values()), default=1), len(row))
        row = {name: _cell(value) for name, value in row.items()}
        for point in zip(*lists.values(), strict=True) if lists else [()]:
            yield number, row | dict(zip(lists, map(_cell, point), strict=True))


def _nested(tree: dict[str, Any], options: ReadOptions) -> Iterator[Row]:
    """Flatten nested scores: game keys become rows, the other keys name the columns, and list elements are runs."""
    leaves = list(_leaves(tree, options))
    levels = Counter(level for keys, _ in leaves for level, key in enumerate(keys) if is_game(key))
    level = max(levels, key=levels.__getitem__, default=max((len(keys) for keys, _ in leaves), default=1) - 1)
    lists = [value for _, value in leaves if isinstance(value, list)]
    options.check_size(len(leaves) + sum(map(len, lists)), 1)
    rows: dict[tuple[str, int], Row] = {}
    for number, (keys, value) in enumerate(leaves, 1):
        if len(keys) <= level or not keys:
            options.warn(f"{options.path}: {'.'.join(keys)!r} is under no game, and is left out.")
            continue
        column = " ".join(keys[:level] + keys[level + 1 :]) or "score"
        if isinstance(value, list) and any(role_of(key) == "step" or method_and_seed(key) for key in keys):
            raise options.refusal(number, "give each curve as a record with its game, seed, steps and scores")
        for seed, score in enumerate(value if isinstance(value, list) else [value]):
            labels = {"game": keys[level]} | ({"seed": str(seed)} if lists else {})
            _, row = rows.setdefault((keys[level], seed), (number, labels))
            if column in row or isinstance(score, list | dict):
                raise options.refusal(number, f"{'.'.join(keys)!r} should be a score, or a list with each run's score")
            row[column] = _cell(score)
    if lists:
        options.understood.append("a list is a game's runs")
    blank = dict.fromkeys((name for _, row in rows.values() for name in row), NO_RUN)
    options.check_size(len(rows), len(blank))
    yield from ((number, blank | row) for number, row in rows.values())


def _cell(value: Any) -> str:
    return "" if value is None else str(value).replace("\0", "").strip().encode(errors="replace").decode()


def json_sheet(text: str, options: ReadOptions) -> pd.DataFrame:
    options.check_size(text.count("{") + text.count("["), 1)
    content = _parse(text, options)
    options.understood.append("JSON")
    options.decimal, options.unit = options.decimal or ".", "entry"
    if isinstance(content, dict):
        games = [value for key, value in content.items() if role_of(key) == "game" or key in options.columns.values()]
        inner = [
            value
            for key, value in content.items()
            if isinstance(value, list) and value and isinstance(value[0], dict) and not is_game(key)
        ]
        if len(inner) == len(content) == 1:  # as in {"results": [...]}
            content = inner[0]
        elif games and isinstance(games[0], str):
            content = [content]
        elif games and all(isinstance(column, list | dict) for column in content.values()):  # as pandas saves columns
            by_row: dict[str, dict[str, Any]] = {}
            for name, column in content.items():
                for row, cell in column.items() if isinstance(column, dict) else enumerate(column):
                    by_row.setdefault(str(row), {})[name] = cell
            content = list(by_row.values())
    try:
        rows = list(_nested(content, options) if isinstance(content, dict) else _records(content, options))
    except RecursionError:
        raise _too_deep(options) from None
    if not rows:
        raise UserError(f"{options.path} holds no scores.")
    options.check_size(len(rows), len({name for _, row in rows for name in row}))
    return pd.DataFrame([row for _, row in rows], index=[number for number, _ in rows], dtype=object).fillna("")
