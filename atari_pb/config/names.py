"""Validating and expanding the names of games, groups of games, environments and origins (data sources)."""

import re
from contextvars import ContextVar
from typing import Any

from atari_pb.errors import UserError, unknown_name
from atari_pb.specs.fields import check_name
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.suites import DEFAULT_SUITE, OWN_SUITES, SUITES, TASKS, find_task

ORIGINS = ("download", "open", "teacher", "record", "expert")
ENVIRONMENTS = ContextVar[tuple[str, ...]]("environments", default=())
"""The names under `environments` in the settings that are being checked."""


def _built_in(name: str) -> str | None:
    group = name.lower().replace("-", "_")
    tasks = (task.name for suite in SUITES.values() if (task := suite.find(name)))
    return group if group in DISTRIBUTIONS else next(tasks, None)


def game_or_group(name: Any) -> str:
    own = {each.lower(): each for each in ENVIRONMENTS.get()}
    if found := own.get(str(name).strip().lower()) or _built_in(str(name)):
        return found
    hint = unknown_name("game", name, [*own.values(), *(name for name in TASKS if name not in OWN_SUITES)])
    as_an_id = re.search(r"-v\d+$|\.py:", str(name))
    raise UserError(f"{hint} An environment of your own needs an entry in `environments`." if as_an_id else str(hint))


def environment_names(table: Any) -> Any:
    names = [check_name(name).lower() for name in table] if isinstance(table, dict) else []
    if taken := [name for name in names if _built_in(name) or names.count(name) > 1]:
        raise ValueError(f"the name {taken[0]} is taken. Give the environment another name")
    return {str(name): value for name, value in table.items()} if isinstance(table, dict) else table


def tidy_origin(name: Any) -> str:
    """Normalise an origin's name. `origin_named` validates it once the data sets are known."""
    return str(name).strip().lower() if str(name).strip().lower() in ORIGINS else str(name).strip()


def dataset_names(table: Any) -> Any:
    for name in table if isinstance(table, dict) else ():
        if check_name(name).lower() in ORIGINS:
            raise ValueError(f"{name} is a built-in origin. Give the data set another name")
    return {str(name): value for name, value in table.items()} if isinstance(table, dict) else table


def by_game(table: Any) -> Any:
    return {game_or_group(name): value for name, value in table.items()} if isinstance(table, dict) else table


def origin_table(given: Any) -> Any:
    """Return the origins as a table. A single name applies to every distribution of the benchmark."""
    return (
        dict.fromkeys([name for name in DISTRIBUTIONS if name != "other"], given) if isinstance(given, str) else given
    )


def games_only(table: Any) -> Any:
    return {find_task(str(name)).name: value for name, value in table.items()} if isinstance(table, dict) else table


def expand_groups(names: tuple[str, ...]) -> tuple[str, ...]:
    """Expand groups into games. The result has the catalogue's order, whatever the order of `names`."""
    grouped = {name for name, task in DEFAULT_SUITE.tasks.items() if task.distribution in names}
    built_in = [name for name in TASKS if (name in names or name in grouped) and name not in OWN_SUITES]
    return (*built_in, *sorted({*names} - {*built_in, *DISTRIBUTIONS}))
