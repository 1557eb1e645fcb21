"""Anyone's raw scores, long or wide, as `Results`."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from atari_pb.analysis.numbers import Unreadable, decimal_marks, read_number
from atari_pb.analysis.published import paper_normalisers
from atari_pb.analysis.results import SCORE_COLUMNS, Look, Results
from atari_pb.analysis.sheet import Sheet, letters, read_sheet
from atari_pb.analysis.statistics import normalise
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.errors import UserError, unknown_name
from atari_pb.scenarios import SCENARIOS
from atari_pb.suites.atari.games import find_game

BOOTSTRAP_REPS = 5000
_AGGREGATE_ROWS = ("iqm", "optimalitygap", "mean", "median", "average", "total")
_NOT_METHODS = ("randomagent", "rndmagnt", "reference")
_BUILT_IN_BY_LETTERS = {letters(name): name for name in BUILT_IN}
Entry = tuple[int, dict[str, str]]
"""A line's number, and the text of each role for one score on it."""


def _entries(sheet: Sheet, path: Path, warn: Callable[[str], None]) -> list[Entry]:
    long = "score" in sheet.columns
    if not long and "method" in sheet.columns:
        raise UserError(f"{path} has a `method` column but no `score` column.")
    methods = {
        place: name
        for place, name in enumerate(sheet.header)
        if name and place not in sheet.columns.values() and letters(name) not in _NOT_METHODS
    }
    for place, name in list(methods.items()) if not long else ():
        column = [cells[place] for _, cells in sheet.rows if len(cells) > place]
        if any(column) and not any(letter.isdigit() for cell in column for letter in cell):
            warn(f"{path}: the column '{name}' holds no numbers, and is left out.")
            del methods[place]
    entries = []
    for line, cells in sheet.rows:
        cells = cells + [""] * (len(sheet.header) - len(cells))
        roles = {role: cells[place] for role, place in sheet.columns.items()}
        first = next(filter(None, cells))
        if first.startswith("Note:") or letters(roles["game"] or first) in _AGGREGATE_ROWS:
            warn(f"{path}, line {line}: '{first[:30]}' is no game's row, and is left out.")
            continue
        width = max(place for place, name in enumerate(sheet.header) if name) + 1
        if any(cells[width:]):
            raise UserError(f"{path}, line {line}: it has more cells than the header. Is a decimal comma unquoted?")
        if long:
            entries.append((line, {"method": path.stem} | roles))
        else:
            entries += [(line, roles | {"method": name, "score": cells[place]}) for place, name in methods.items()]
    return entries


def _decimal_mark(sheet: Sheet, entries: list[Entry]) -> str | None:
    scores = [roles["score"] for _, roles in entries]
    if marks := decimal_marks(scores):
        return next(iter(marks))
    # Files with semicolons come from places that group thousands with points.
    return "." if sheet.delimiter != ";" and not any("," in score for score in scores) else None


def find_scenario(text: str) -> str:
    for name in SCENARIOS:
        if letters(name) == letters(text):
            return name
    raise unknown_name("scenario", text, SCENARIOS)


def _label(text: str) -> str:
    """A seed that a spreadsheet has turned into 1.0 or 01 is seed 1."""
    whole = text.replace(",", ".").rstrip("0").removesuffix(".") if "." in text or "," in text else text
    return str(int(whole)) if whole.isdecimal() else text.casefold()


def read_scores(path: Path, scenario: str | None, decimal: str | None, warn: Callable[[str], None]) -> Results:
    """`scenario` picks rows where the file has such a column, and otherwise says what the scores are of."""
    sheet = read_sheet(path)
    entries = _entries(sheet, path, warn)
    decimal = decimal or _decimal_mark(sheet, entries)
    rows, spellings = [], dict[str, str]()
    lines: dict[tuple[str, ...], int] = {}
    for line, roles in entries:
        try:
            if empty := [role for role in ("game", "method", "seed") if roles.get(role) == ""]:
                raise Unreadable(f"the {empty[0]} is empty")
            game, score = find_game(roles["game"]), read_number(roles["score"], decimal)
            own_scenario = find_scenario(roles.get("scenario") or scenario or "offline_bc")
        except (UserError, Unreadable) as problem:
            raise UserError(
                f"{path}, line {line}: {str(problem).rstrip('.')}{'' if '?' in str(problem) else '.'}"
            ) from None
        if scenario not in (None, own_scenario):
            continue
        if letters(roles.get("distribution", "")) == "modechange":
            warn("Rows of changed modes are left out: the paper prints no normalisers for them.")
            continue
        if roles.get("normalized_by", "paper") != "paper":
            warn("Some rows were normalised otherwise where they were made. Here all go by the paper's numbers.")
        name = roles["method"]
        method = _BUILT_IN_BY_LETTERS.get(letters(name)) or spellings.setdefault(name.casefold(), name)
        cell = (own_scenario, game.distribution, roles.get("variant", "").casefold() or "main", method)
        seeds = (_label(roles.get("seed", "0")), _label(roles.get("pretrain_seed") or "0"))
        if (key := (*cell, game.name, *seeds)) in lines:
            seed = f", seed {seeds[0]}" if "seed" in roles else " (add a `seed` column for repeated runs)"
            raise UserError(f"{path}, line {line}: a duplicate of line {lines[key]}: {name} in {game.name}{seed}.")
        lines[key] = line
        normalised = normalise(score, game.random_score, game.reference_score)
        rows.append([*cell, game.name, seeds[0], score, normalised, seeds[1]])
    if not rows:
        raise UserError(f"{path} holds no scores" + (f" of {scenario}." if scenario and entries else "."))
    scores = pd.DataFrame(rows, columns=SCORE_COLUMNS)
    looks = {
        name: Look(BUILT_IN[name].label, BUILT_IN[name].data_type) if name in BUILT_IN else Look(name, "other")
        for name in scores["method"].unique()
    }
    note = f"Other scores are from {path.name}, normalised by the paper's random and reference scores."
    return Results(scores, looks, note, paper_normalisers(), reps=BOOTSTRAP_REPS)


def unequal_coverage(results: Results) -> tuple[list[str], pd.Series]:
    """What makes methods incomparable, and which rows are of games that every method of their scenario has."""
    scores, problems = results.scores, []
    shared = pd.Series(True, scores.index)
    for (scenario, variant), group in scores.groupby(["scenario", "variant"], sort=False):
        place = f"{scenario}" + (f", {variant}" if variant != "main" else "")
        for method, runs in group.groupby("method", sort=False):
            if lacking := sorted(set(group["game"]) - set(runs["game"])):
                problems.append(f"{method} ({place}) has no score in {', '.join(lacking)}, as other methods have.")
                shared[group.index[group["game"].isin(lacking)]] = False
            if runs.groupby("game").size().nunique() > 1:
                problems.append(f"{method} ({place}) has more seeds in some games, which then weigh more.")
    return problems, shared
