"""Reducing entries to runs: one raw score for each method, game and seed."""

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
_OF_REPORT = [OTHER + name for name in ("normalized", "episodes", "cut_off", "seen_in_pretraining", "data", "file")]
"""Columns that identify an Atari-PB report's `scores.csv`. They vary between a method's runs, but are not settings."""
_SAME_BUDGET = 0.95


def find_scenario(text: str) -> str:
    for name in SCENARIOS:
        if letters(name) == letters(text):
            return name
    raise unknown_name("scenario", text, SCENARIOS)


def _label(text: str) -> str:
    """Normalise a seed's text, so that a spreadsheet's `1.0` or `01` is seed 1."""
    whole = text.replace(",", ".").rstrip("0").removesuffix(".") if "." in text or "," in text else text
    return (whole.lstrip("0") or "0") if whole.isdecimal() else text.casefold()


def _without_summaries(entries: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Drop summary rows: those with a label like `mean` as the seed, or in any column if the row has no game."""
    found = pd.Series("", entries.index)
    for column in entries.columns.drop("score"):
        marks = entries[column] if column == "seed" else entries[column][entries["game"] == ""]
        names = [name for name in marks.unique() if (is_measure if column == "seed" else is_summary)(name)]
        marked = entries[column].isin(names) & ((entries["game"] == "") | (column == "seed"))
        found = found.mask(marked, entries[column])
    if (found != "").any():
        options.warn(f"{options.path}: {listed(found[found != ''])}: left out as summaries of several runs.")
    return entries[found == ""]


def _tidied(entries: pd.DataFrame, covered: Iterable[str], options: ReadOptions) -> pd.DataFrame:
    """Drop irrelevant entries, add defaults for missing columns such as `seed`, and normalise the spellings."""
    entries = _without_summaries(entries, options)
    if "scenario" in entries and (options.scenario or (entries["scenario"] == "").all()):
        entries = entries.assign(scenario=entries["scenario"].replace("", options.scenario or "offline_bc"))
    defaults = {"scenario": options.scenario or "offline_bc", "method": options.method, "seed": "0"}
    defaults |= {"variant": "", "pretrain_seed": "", "distribution": "", "normalized_by": "paper"}
    entries = entries.assign(**{role: text for role, text in defaults.items() if role not in entries})
    for role in ("game", "method", "seed", "scenario"):
        if role == "method":
            entries = entries.assign(game=find_games(entries["game"], covered, options)).dropna(subset="game")
        if len(empty := entries.index[entries[role] == ""]):
            raise options.refusal(empty[0], f"the {role} is empty. Fill it in, or remove the row")
    scenarios = {}
    for row, text in entries["scenario"].drop_duplicates().items():
        try:
            scenarios[text] = find_scenario(text)
        except UserError as problem:
            raise options.refusal(row, problem) from None
    entries = entries.assign(scenario=entries["scenario"].map(scenarios))
    if options.scenario:
        entries = entries[entries["scenario"] == options.scenario]
    if changed := [name for name in entries["distribution"].unique() if letters(name) == "modechange"]:
        options.warn("Rows of changed modes are left out: normalisers are for a game's usual mode.")
        entries = entries[~entries["distribution"].isin(changed)]
    options.unlike_the_papers = bool(entries["normalized_by"].isin(["open", "borrowed"]).any())
    if (entries["normalized_by"] != "paper").any() and not options.normalised:
        options.warn("Some rows came with other normalisers. Their raw scores are normalised again here.")
    return entries.assign(
        method=method_names(entries["method"]),
        variant=entries["variant"].map(lambda name: name.casefold() or "main"),
        **{
            role: entries[role].map({text: _label(text or "0") for text in entries[role].unique()})
            for role in ("seed", "pretrain_seed")
        },
    )


def _scored(entries: pd.DataFrame, wide: bool, options: ReadOptions) -> pd.DataFrame:
    """Drop missing scores from wide tables and learning curves. Other missing scores stay, so parsing reports them."""
    entries = entries[entries["score"] != NO_RUN]
    missing = entries["score"].isin([text for text in entries["score"].dropna().unique() if text.casefold() in MISSING])
    if not wide:
        missing &= "step" in entries and (~missing).groupby([entries[role] for role in _RUN]).transform("any")
    if missing.any():
        first = entries[missing].iloc[0]
        others = (entries[[*_METHOD, "game"]] == first[[*_METHOD, "game"]]).all(axis=1) & ~missing
        lacks = "lacks one of its scores" if others.any() else "has no score"
        options.warn(
            f"{options.path}, {options.unit} {first.name}: {first['method']} {lacks} in {first['game']}. "
            f"Such cells are left out ({missing.sum():,} in all)."
        )
    return entries[~missing].fillna({"score": ""})


def _differs(entries: pd.DataFrame, within: list[str], column: str) -> pd.Series:
    return entries.groupby(within, sort=False)[column].transform("nunique") > 1


def _split(entries: pd.DataFrame, options: ReadOptions, settings: bool) -> pd.DataFrame:
    """Split methods by the `--split-by` columns. With `settings`, also split by settings that vary within a game."""
    asked = [name.casefold() for name in options.split_by]
    for column in entries.columns[entries.columns.str.startswith(OTHER)]:
        name = column.removeprefix(OTHER)
        unasked = settings and is_setting(name) and _differs(entries, [*_METHOD, "game"], column).any()
        if unasked or name.casefold() in asked:
            apart = _differs(entries, _METHOD, column)
            entries = entries.assign(
                method=entries["method"].mask(apart, entries["method"] + f" ({name}=" + entries[column] + ")")
            ).drop(columns=column)
            options.understood.append(f"methods split by {name!r} (--ignore-column pools them)")
    return entries


def _refuse_duplicates(entries: pd.DataFrame, key: list[str], options: ReadOptions) -> None:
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
        raise options.refusal(second.name, f"a duplicate of {options.unit} {first.name}: {run}. {hint}")


def _split_budgets(runs: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Where a method's runs in one game end at different steps, split it into one method per training budget."""
    short = runs["step"] < _SAME_BUDGET * runs.groupby([*_METHOD, "game"])["step"].transform("max")
    if not short.any():
        return runs
    budgets, budget = {}, math.inf
    for step in sorted(runs["step"].unique(), reverse=True):
        budgets[step] = budget = step if step < _SAME_BUDGET * budget else budget
    split = listed(runs["method"][short])
    options.warn(f"{options.path}: the last step differs between the runs of {split}, so they are split by it.")
    names = runs["method"] + runs["step"].map(lambda step: f" (step={budgets[step]:.10g})")
    return runs.assign(
        method=runs["method"].mask(short.groupby([runs[key] for key in _METHOD]).transform("any"), names)
    )


def _last_steps(entries: pd.DataFrame, options: ReadOptions, delimiter: str) -> pd.DataFrame:
    entries = entries.assign(step=read_numbers(entries["step"], "step", options, delimiter))
    # A setting such as the learning rate may change along a curve, so split by settings only if steps repeat.
    entries = _split(entries, options, settings=bool(entries.duplicated([*_RUN, "step"]).any()))
    _refuse_duplicates(entries, [*_RUN, "step"], options)
    runs = entries[entries["step"] == entries.groupby(_RUN, sort=False)["step"].transform("max")]
    runs = _split(runs, options, settings=True)

    def span(steps: pd.Series) -> str:
        return " to ".join(f"{step:,.10g}" for step in dict.fromkeys((steps.min(), steps.max())))

    options.understood.append(f"each run's last step counts ({span(runs['step'])})")
    runs = _split_budgets(runs, options)
    early = runs[runs["step"] < _SAME_BUDGET * runs.groupby(_METHOD)["step"].transform("max")]
    if len(early):
        name = early["method"].iloc[0]
        options.warn(
            f"{options.path}: the last step differs between the games of {listed(early['method'])} "
            f"({span(runs['step'][runs['method'] == name])})."
        )
    return runs


def _report_others(runs: pd.DataFrame, options: ReadOptions) -> None:
    if others := [column.removeprefix(OTHER) for column in runs.columns if column.startswith(OTHER)]:
        options.understood.append(f"not used: {listed(others, 20)}")
    unexplained = [name for name in others if not (is_measure(name) or is_reference(name))]
    for name in unexplained:
        if not (is_record(name) or is_index(name)) and _differs(runs, [*_METHOD, "game"], OTHER + name).any():
            raise UserError(
                f"{options.path}: {name!r} differs between a method's runs in one game. "
                "Add --split-by COLUMN if it is a setting, or else --ignore-column COLUMN."
            )
    methods = runs.groupby(_METHOD, sort=False)
    if differing := [name for name in unexplained if methods[OTHER + name].nunique().max() > 1]:
        options.warn(
            f"{options.path}: {listed(differing, 20)} differs between a method's runs, which are pooled. "
            "Add --split-by COLUMN if it is a setting, or else --ignore-column COLUMN."
        )


def read_runs(options: ReadOptions, covered: Iterable[str]) -> pd.DataFrame:
    """Return a row for each run, with its raw `score`. `covered` lists the games that have normalisers."""
    sheet = read_sheet(options)
    delimiter = sheet.attrs.pop("delimiter", ",")
    nothing = UserError(f"{options.path} holds no scores{f' of {options.scenario}' if options.scenario else ''}.")
    if sheet.empty:
        raise nothing
    entries, wide = entries_of(sheet, options)
    if (entries := _tidied(entries, covered, options)).empty or (entries := _scored(entries, wide, options)).empty:
        raise nothing
    entries = entries.assign(score=read_numbers(entries["score"], "score", options, delimiter))
    if set(_OF_REPORT) <= set(entries.columns):
        seen = entries[entries["distribution"].str.endswith("ood") & (entries[OTHER + "seen_in_pretraining"] == "True")]
        if len(seen):
            options.warn(
                f"{listed(seen['method'])}: pre-trained on OOD games that are scored ({listed(seen['game'])})."
            )
        measured = [name for name in (*_OF_REPORT, *(OTHER + key for key in DIAGNOSTICS)) if name in entries]
        entries = entries.drop(columns=[name for name in measured if name.removeprefix(OTHER) not in options.split_by])
    else:
        entries = without_references(entries, wide, options)
    if "step" in entries and not entries.duplicated(_RUN).any() and not all(map(is_number, entries["step"].unique())):
        entries = entries.rename(columns={"step": OTHER + "step"})  # such as `final`
    runs = _last_steps(entries, options, delimiter) if "step" in entries else _split(entries, options, settings=True)
    _refuse_duplicates(runs, _RUN, options)
    _report_others(runs, options)
    return runs[[*_RUN, "score"]].reset_index(drop=True)
