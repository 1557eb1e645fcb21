"""Entries as runs: one raw score for each method, game and seed."""

import math
from collections.abc import Iterable

import pandas as pd

from atari_pb.compare.games import find_games, is_summary
from atari_pb.compare.headers import is_index, is_measure, is_record, is_reference, is_setting, letters
from atari_pb.compare.layouts import OTHER, entries_of
from atari_pb.compare.methods import method_names, without_references
from atari_pb.compare.numbers import MISSING, NO_RUN, is_number, read_numbers
from atari_pb.compare.request import ReadOptions, listed
from atari_pb.compare.sheet import read_sheet
from atari_pb.errors import UserError, unknown_name
from atari_pb.report.results import DIAGNOSTICS
from atari_pb.scenarios import SCENARIOS

_METHOD = ["scenario", "variant", "method"]
_RUN = [*_METHOD, "game", "seed", "pretrain_seed"]
_OUR_OWN = [OTHER + name for name in ("normalized", "episodes", "cut_off", "seen_in_pretraining", "data", "file")]
"""Columns by which the report's `scores.csv` is known. They differ between a method's runs, and are no settings."""
_SAME_BUDGET = 0.95


def find_scenario(text: str) -> str:
    for name in SCENARIOS:
        if letters(name) == letters(text):
            return name
    raise unknown_name("scenario", text, SCENARIOS)


def _label(text: str) -> str:
    """A seed that a spreadsheet has turned into 1.0 or 01 is seed 1."""
    whole = text.replace(",", ".").rstrip("0").removesuffix(".") if "." in text or "," in text else text
    return (whole.lstrip("0") or "0") if whole.isdecimal() else text.casefold()


def _without_summaries(entries: pd.DataFrame, request: ReadOptions) -> pd.DataFrame:
    """A row of means may be marked in the column of seeds, or in any column if it has no game."""
    found = pd.Series("", entries.index)
    for column in entries.columns.drop("score"):
        marks = entries[column] if column == "seed" else entries[column][entries["game"] == ""]
        names = [name for name in marks.unique() if (is_measure if column == "seed" else is_summary)(name)]
        marked = entries[column].isin(names) & ((entries["game"] == "") | (column == "seed"))
        found = found.mask(marked, entries[column])
    if (found != "").any():
        request.warn(f"{request.path}: {listed(found[found != ''])}: no single run's scores, and so left out.")
    return entries[found == ""]


def _tidied(entries: pd.DataFrame, covered: Iterable[str], request: ReadOptions) -> pd.DataFrame:
    """The entries that count, with every role there and spelt one way."""
    entries = _without_summaries(entries, request)
    if "scenario" in entries and (request.scenario or (entries["scenario"] == "").all()):
        entries = entries.assign(scenario=entries["scenario"].replace("", request.scenario or "offline_bc"))
    defaults = {"scenario": request.scenario or "offline_bc", "method": request.method, "seed": "0"}
    defaults |= {"variant": "", "pretrain_seed": "", "distribution": "", "normalized_by": "paper"}
    entries = entries.assign(**{role: text for role, text in defaults.items() if role not in entries})
    for role in ("game", "method", "seed", "scenario"):
        if role == "method":
            entries = entries.assign(game=find_games(entries["game"], covered, request)).dropna(subset="game")
        if len(empty := entries.index[entries[role] == ""]):
            raise request.refusal(empty[0], f"the {role} is empty. Fill it in, or remove the row")
    scenarios = {}
    for row, text in entries["scenario"].drop_duplicates().items():
        try:
            scenarios[text] = find_scenario(text)
        except UserError as problem:
            raise request.refusal(row, problem) from None
    entries = entries.assign(scenario=entries["scenario"].map(scenarios))
    if request.scenario:
        entries = entries[entries["scenario"] == request.scenario]
    if changed := [name for name in entries["distribution"].unique() if letters(name) == "modechange"]:
        request.warn("Rows of changed modes are left out: normalisers are for a game's usual mode.")
        entries = entries[~entries["distribution"].isin(changed)]
    request.unlike_the_papers = bool(entries["normalized_by"].isin(["open", "borrowed"]).any())
    if (entries["normalized_by"] != "paper").any() and not request.normalised:
        request.warn("Some rows were normalised otherwise where they were made. Here their raw scores count.")
    return entries.assign(
        method=method_names(entries["method"]),
        variant=entries["variant"].map(lambda name: name.casefold() or "main"),
        **{
            role: entries[role].map({text: _label(text or "0") for text in entries[role].unique()})
            for role in ("seed", "pretrain_seed")
        },
    )


def _scored(entries: pd.DataFrame, wide: bool, request: ReadOptions) -> pd.DataFrame:
    """A table may have gaps, and so may a curve. A run's only row, or a row that was cut short, may not."""
    entries = entries[entries["score"] != NO_RUN]
    missing = entries["score"].isin([text for text in entries["score"].dropna().unique() if text.casefold() in MISSING])
    if not wide:
        missing &= "step" in entries and (~missing).groupby([entries[role] for role in _RUN]).transform("any")
    if missing.any():
        first = entries[missing].iloc[0]
        others = (entries[[*_METHOD, "game"]] == first[[*_METHOD, "game"]]).all(axis=1) & ~missing
        lacks = "lacks one of its scores" if others.any() else "has no score"
        request.warn(
            f"{request.path}, {request.unit} {first.name}: {first['method']} {lacks} in {first['game']}. "
            f"Such cells are left out ({missing.sum():,} in all)."
        )
    return entries[~missing].fillna({"score": ""})


def _differs(entries: pd.DataFrame, within: list[str], column: str) -> pd.Series:
    return entries.groupby(within, sort=False)[column].transform("nunique") > 1


def _split(entries: pd.DataFrame, request: ReadOptions, settings: bool) -> pd.DataFrame:
    """Make methods of the values of the columns that were asked for, and of `settings` that differ within a game."""
    asked = [name.casefold() for name in request.split_by]
    for column in entries.columns[entries.columns.str.startswith(OTHER)]:
        name = column.removeprefix(OTHER)
        unasked = settings and is_setting(name) and _differs(entries, [*_METHOD, "game"], column).any()
        if unasked or name.casefold() in asked:
            apart = _differs(entries, _METHOD, column)
            entries = entries.assign(
                method=entries["method"].mask(apart, entries["method"] + f" ({name}=" + entries[column] + ")")
            ).drop(columns=column)
            request.understood.append(f"methods split by {name!r} (--ignore-column pools them)")
    return entries


def _refuse_duplicates(entries: pd.DataFrame, key: list[str], request: ReadOptions) -> None:
    if (repeats := entries.duplicated(key)).any():
        second = entries[repeats].iloc[0]
        first = entries[(entries[key] == second[key]).all(axis=1)].iloc[0]
        apart = [
            name.removeprefix(OTHER)
            for name in entries.columns
            if name.startswith(OTHER) and first[name] != second[name]
        ]
        hint = "Remove one, or give each run a `seed` of its own"
        if apart:
            hint = f"They differ in {listed(apart)}: name it with --split-by, --seed-column or --step-column"
        run = f"{second['method']} in {second['game']}, seed {second['seed']}"
        raise request.refusal(second.name, f"a duplicate of {request.unit} {first.name}: {run}. {hint}")


def _split_budgets(runs: pd.DataFrame, request: ReadOptions) -> pd.DataFrame:
    """Where a method's runs in one game end at different steps, each budget becomes a method."""
    short = runs["step"] < _SAME_BUDGET * runs.groupby([*_METHOD, "game"])["step"].transform("max")
    if not short.any():
        return runs
    budgets, budget = {}, math.inf
    for step in sorted(runs["step"].unique(), reverse=True):
        budgets[step] = budget = step if step < _SAME_BUDGET * budget else budget
    split = listed(runs["method"][short])
    request.warn(f"{request.path}: the last step differs between the runs of {split}, so they are split by it.")
    names = runs["method"] + runs["step"].map(lambda step: f" (step={budgets[step]:.10g})")
    return runs.assign(
        method=runs["method"].mask(short.groupby([runs[key] for key in _METHOD]).transform("any"), names)
    )


def _last_steps(entries: pd.DataFrame, request: ReadOptions, delimiter: str) -> pd.DataFrame:
    entries = entries.assign(step=read_numbers(entries["step"], "step", request, delimiter))
    # A setting may change along one curve, as a learning rate does.
    entries = _split(entries, request, settings=bool(entries.duplicated([*_RUN, "step"]).any()))
    _refuse_duplicates(entries, [*_RUN, "step"], request)
    runs = entries[entries["step"] == entries.groupby(_RUN, sort=False)["step"].transform("max")]
    runs = _split(runs, request, settings=True)

    def span(steps: pd.Series) -> str:
        return " to ".join(f"{step:,.10g}" for step in dict.fromkeys((steps.min(), steps.max())))

    request.understood.append(f"each run's last step counts ({span(runs['step'])})")
    runs = _split_budgets(runs, request)
    early = runs[runs["step"] < _SAME_BUDGET * runs.groupby(_METHOD)["step"].transform("max")]
    if len(early):
        name = early["method"].iloc[0]
        request.warn(
            f"{request.path}: the last step differs between the games of {listed(early['method'])} "
            f"({span(runs['step'][runs['method'] == name])})."
        )
    return runs


def _report_others(runs: pd.DataFrame, request: ReadOptions) -> None:
    if others := [column.removeprefix(OTHER) for column in runs.columns if column.startswith(OTHER)]:
        request.understood.append(f"not used: {listed(others, 20)}")
    unexplained = [name for name in others if not (is_measure(name) or is_reference(name))]
    for name in unexplained:
        if not (is_record(name) or is_index(name)) and _differs(runs, [*_METHOD, "game"], OTHER + name).any():
            raise UserError(
                f"{request.path}: {name!r} differs between a method's runs in one game. "
                "Add --split-by COLUMN if it is a setting, or else --ignore-column COLUMN."
            )
    methods = runs.groupby(_METHOD, sort=False)
    if differing := [name for name in unexplained if methods[OTHER + name].nunique().max() > 1]:
        request.warn(
            f"{request.path}: {listed(differing, 20)} differs between a method's runs, which are pooled. "
            "Add --split-by COLUMN if it is a setting, or else --ignore-column COLUMN."
        )


def read_runs(request: ReadOptions, covered: Iterable[str]) -> pd.DataFrame:
    """A row for each run, with its raw `score`. `covered` are the games that have normalisers."""
    sheet = read_sheet(request)
    delimiter = sheet.attrs.pop("delimiter", ",")
    nothing = UserError(f"{request.path} holds no scores{f' of {request.scenario}' if request.scenario else ''}.")
    if sheet.empty:
        raise nothing
    entries, wide = entries_of(sheet, request)
    if (entries := _tidied(entries, covered, request)).empty or (entries := _scored(entries, wide, request)).empty:
        raise nothing
    entries = entries.assign(score=read_numbers(entries["score"], "score", request, delimiter))
    if set(_OUR_OWN) <= set(entries.columns):
        seen = entries[entries["distribution"].str.endswith("ood") & (entries[OTHER + "seen_in_pretraining"] == "True")]
        if len(seen):
            request.warn(
                f"{listed(seen['method'])}: pre-trained on OOD games that are scored ({listed(seen['game'])})."
            )
        measured = [name for name in (*_OUR_OWN, *(OTHER + key for key in DIAGNOSTICS)) if name in entries]
        entries = entries.drop(columns=[name for name in measured if name.removeprefix(OTHER) not in request.split_by])
    else:
        entries = without_references(entries, wide, request)
    if "step" in entries and not entries.duplicated(_RUN).any() and not all(map(is_number, entries["step"].unique())):
        entries = entries.rename(columns={"step": OTHER + "step"})  # such as `final`
    runs = _last_steps(entries, request, delimiter) if "step" in entries else _split(entries, request, settings=True)
    _refuse_duplicates(runs, _RUN, request)
    _report_others(runs, request)
    return runs[[*_RUN, "score"]].reset_index(drop=True)
