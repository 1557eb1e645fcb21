"""Matching the game names in a score file to known games."""

import difflib
import re
from collections.abc import Iterable
from functools import cache

import pandas as pd

from atari_pb.catalogue import PUBLISHED
from atari_pb.compare.headers import MEAN, STATISTIC, letters, role_of, words
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.errors import UserError
from atari_pb.suites.atari.games import GAMES

_NO_GAME = MEAN | STATISTIC | {"total", "sum", "overall", "gap", "optimalitygap", "games", "superhuman", "hns", "note"}
_OTHER_SPELLINGS = {"upanddown": "upndown", "montezumasrevenge": "montezumarevenge"}
_SHORTEST_PREFIX, MOST_NAMES = 4, 2000


def game_key(name: str) -> str:
    """Return a key that is equal for `MsPacman`, `Ms. Pac-Man`, `ALE/MsPacman-v5` and `atari100k_ms_pacman`."""
    key = letters(re.sub(r"^(ale|atari\d*k?)[\W_]|(noframeskip|deterministic)?-v\d+$", "", name.casefold()))
    return _OTHER_SPELLINGS.get(key, key)


@cache
def atari_games() -> dict[str, str]:
    """The benchmark's games and the rest of Atari-57, by key."""
    return {game_key(name): name for name in [*pd.read_csv(PUBLISHED / "human.csv")["game"], *GAMES]}


def is_game(name: str) -> bool:
    return game_key(name) in atari_games()


def is_summary(name: str) -> bool:
    """Whether the name labels a summary row, such as `Mean HNS` or `Games above human`."""
    return bool(words(name) & _NO_GAME) and not is_game(name)


@cache
def _roms() -> set[str]:
    from ale_py.roms import get_all_rom_ids

    return set(map(letters, get_all_rom_ids()))


def find_games(spellings: pd.Series, covered: Iterable[str], options: ReadOptions) -> pd.Series:
    """Return each row's game, or NaN for a row that is left out. `covered` lists the games that have normalisers."""
    if spellings.nunique() > MOST_NAMES:
        raise UserError(f"{options.path} names more than {MOST_NAMES:,} games, the limit. See --game-column.")
    usable = {game_key(name): name for name in covered}
    known, found, summaries, uncovered = atari_games() | usable, {}, [], []
    for row, spelling in spellings.drop_duplicates().items():
        if (key := game_key(spelling)) not in known:
            if role_of(spelling) == "game":
                raise options.refusal(row, "a second table starts here. Give each table a file of its own")
            if is_summary(spelling):
                summaries.append(spelling)
                continue
            begun = [other for other, name in known.items() if re.match(rf"(?i:{re.escape(key)})[A-Z]", name)]
            longer = begun or [other for other in known if len(key) >= _SHORTEST_PREFIX and other.startswith(key)]
            # Pacman and Adventure are real ROMs, not misspellings of MsPacman and Venture.
            if (near := longer or difflib.get_close_matches(key, known, 1, 0.8)) and (begun or key not in _roms()):
                if len(longer) != 1:
                    raise options.refusal(row, f"Unknown game {spelling!r}. Did you mean {known[near[0]]!r}?")
                key = longer[0]
                options.warn(f"{options.path}: {spelling!r} is taken for {known[key]}.")
        if key not in usable:
            uncovered.append(spelling)
        if key in usable or options.normalised:
            found[spelling] = known.get(key, spelling)
    if summaries:
        options.warn(f"{options.path}: {listed(summaries)}: left out as summary rows, which are not games.")
    if uncovered:
        options.warn(
            f"{options.path}: {listed(uncovered)}: not known here, and counted as games."
            if options.normalised
            else f"{options.path}: {listed(uncovered)}: left out for lack of normalisers. See --normalise-by."
        )
    return spellings.map(found)
