"""The top of the report page: the ranking, the significant differences and the caveats."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from atari_pb.report.drawing.latex import Typeset, latex_escape
from atari_pb.report.drawing.table import Table
from atari_pb.report.misleading import reasons
from atari_pb.report.other_scores import as_text
from atari_pb.report.output import MAIN_DISTRIBUTIONS
from atari_pb.report.results import ALL_GAMES, YOURS_KEY, PlotStyle, Results
from atari_pb.report.versus import NO_VERDICT, against_cloning, has_verdicts, signs
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.differences import Difference
from atari_pb.wording import counted, listed, short_count, with_and

RANKING_CAPTION = "The interquartile mean (IQM) of normalised scores, with its 95% interval in brackets."
TITLES = {**DISTRIBUTIONS, ALL_GAMES: "All games"}
_BASELINE, _MOST_NAMED, _FEW_GAMES = "random", 8, 5


def _panels(results: Results) -> dict[tuple[str, str], list[Any]]:
    """Return the main study's summary rows by scenario and distribution, best first, but with large encoders last."""
    panels: dict[tuple[str, str], list[Any]] = {
        (scenario, distribution): [] for scenario in SCENARIOS for distribution in (*MAIN_DISTRIBUTIONS, ALL_GAMES)
    }
    several = len(results.present("distribution", MAIN_DISTRIBUTIONS)) > 1
    few = any(not has_verdicts(cell[1], row.games) for cell, row in results.by_cell.items() if cell[1] != "mode_change")
    shown = results.and_all_games if results.printed is None and (several or few) else results
    for (scenario, distribution, variant, _), row in shown.by_cell.items():
        if variant == "main" and row.runs != 0 and (scenario, distribution) in panels:
            panels[scenario, distribution].append(row)
    return {key: sorted(rows, key=results.standing) for key, rows in panels.items() if rows}


def _peers(results: Results, rows: Sequence[Any], name: str) -> list[Any]:
    """Return the rows of the methods that are ranked together with the method `name`."""
    return [row for row in rows if results.methods[row.method].large == results.methods[name].large]


def _rounded(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "\N{MINUS SIGN}")


def _cell(row: Any, best: float) -> str:
    interval = "" if math.isnan(row.iqm_low) else f" [{_rounded(row.iqm_low)}, {_rounded(row.iqm_high)}]"
    text = _rounded(row.iqm) + interval + (" (partial)" if row.missing > 0 else "")
    bold = rf"\textbf{{{latex_escape(_rounded(row.iqm))}}} {latex_escape(text.partition(' ')[2])}".strip()
    return Typeset(text, bold) if interval and math.isclose(row.iqm, best) else text


def _has_verdict(rows: Sequence[Any]) -> bool:
    return has_verdicts(rows[0].distribution, min(row.games for row in rows)) or math.isnan(rows[0].games)


def _best(rows: Sequence[Any]) -> float:
    return max((row.iqm for row in rows if not row.missing > 0 and _has_verdict(rows)), default=math.nan)


def _columns(results: Results) -> dict[tuple[str, str], list[Any]]:
    """Return the panels that become table columns. With a single distribution, "All games" is not repeated."""
    panels = _panels(results)
    if len({distribution for _, distribution in panels} - {ALL_GAMES}) > 1:
        return panels
    return {key: panels.get((key[0], ALL_GAMES), rows) for key, rows in panels.items() if key[1] != ALL_GAMES}


def _no_verdict(results: Results) -> list[str]:
    return [] if all(map(_has_verdict, _columns(results).values())) else [NO_VERDICT]


def _described(table: Table, styles: Sequence[PlotStyle]) -> Table:
    """Star the user's methods in a ranking, and add each encoder's size and whether it is frozen, if known."""
    rows = [[style.starred, *row[1:]] for style, row in zip(styles, table.rows, strict=True)]
    if all(style.parameters is None for style in styles):
        return Table(table.columns, rows, "")
    for style, row in zip(styles, rows, strict=True):
        frozen = "yes" if style.frozen else "no"
        row[1:1] = [short_count(style.parameters), frozen] if style.parameters else [None, None]
    return Table(["Method", "Parameters", "Frozen", *table.columns[1:]], rows, "")


def rankings(results: Results, described: bool = True) -> dict[str, Table]:
    """Return a table per scenario label, with a row for each method, ordered by its score over all games."""
    panels, tables = _columns(results), {}
    for scenario in dict.fromkeys(scenario for scenario, _ in panels):
        cells = {
            TITLES[distribution]: {row.method: _cell(row, _best(_peers(results, rows, row.method))) for row in rows}
            for (other, distribution), rows in panels.items()
            if other == scenario
        }
        methods = dict.fromkeys(name for column in reversed(cells.values()) for name in column)
        rows = [[results.methods[name].label, *(column.get(name) for column in cells.values())] for name in methods]
        table, styles = Table(["Method", *cells], rows, ""), [results.methods[name] for name in methods]
        tables[SCENARIOS[scenario].label] = _described(table, styles) if described else table
    return tables


def table_key(results: Results) -> list[str]:
    """Return the sentences that explain the star and the extra columns of `rankings`."""
    styles = [results.methods[name] for name in results.method_names()]
    sized = ["Parameters are the encoder's, which fine-tuning trains unless it is frozen."]
    return [YOURS_KEY] * any(style.yours for style in styles) + sized * any(style.parameters for style in styles)


def ranking(results: Results) -> Table:
    """All scenarios in one table, for a paper."""
    tables = rankings(results)
    columns = list(dict.fromkeys(column for table in tables.values() for column in table.columns))
    rows = [
        [scenario if not number else None, *map(dict(zip(table.columns, row, strict=True)).get, columns)]
        for scenario, table in tables.items()
        for number, row in enumerate(table.rows)
    ]
    bold = any(isinstance(cell, Typeset) for row in rows for cell in row[2:])
    parts = ["The best of a column is in bold, if it has an interval."] * bold + table_key(results)
    note = " ".join([*parts, *_no_verdict(results), results.footnote()])
    note = note.replace(" (see `departures`)", "")
    if len(tables) == 1:
        return Table(columns, [row[1:] for row in rows], f"The scenario is {next(iter(tables))}. {note}")
    return Table(["Scenario", *columns], rows, note)


def ranking_text(results: Results) -> str:
    """The rankings as text for a terminal."""
    lines = []
    for scenario, table in rankings(results, described=False).items():
        rows = [[scenario, *table.columns[1:]], *([str(cell or "") for cell in row] for row in table.rows)]
        widths = [max(map(len, column)) + 3 for column in zip(*rows, strict=True)]
        lines += [*("".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]
    ranked = ["\n".join([*lines, RANKING_CAPTION, *_no_verdict(results), results.legend]).strip()] if lines else []
    return "\n\n".join([*ranked, *against_cloning(results), *as_text(results)]).replace("\N{MINUS SIGN}", "-")


def _named(results: Results, rows: Sequence[Any]) -> str:
    if len(rows) > _MOST_NAMED:
        return f"{len(rows)} methods"
    return with_and(results.methods[row.method].label for row in rows)


def _beats(results: Results, rows: Sequence[Any]) -> dict[tuple[str, str], bool]:
    """Whether each method is significantly above each other one, with Holm's correction over all pairs."""
    pairs, runs = list(combinations(rows, 2)), results.and_all_games.runs
    found = signs([Difference(runs[one[:4]], runs[other[:4]]) for one, other in pairs])
    beats = {}
    for (one, other), sign in zip(pairs, found, strict=True):
        beats[one.method, other.method], beats[other.method, one.method] = sign > 0, sign < 0
    return beats


def _verdict(results: Results, rows: Sequence[Any]) -> str:
    best, *others = rows
    label = results.methods[best.method].label
    if not others:
        return f"{label} is the only method, at {_rounded(best.iqm)}."
    if not _has_verdict(rows):
        return f"It has {counted(min(row.games for row in rows), 'game')}. {NO_VERDICT}"
    tied = [row for row in rows if math.isclose(row.iqm, best.iqm)]
    lead = f"{_named(results, tied)} {'tie for the lead' if tied[1:] else 'leads'}, at {_rounded(best.iqm)}."
    if any(math.isnan(row.iqm_low) for row in rows):
        return f"{lead} Without intervals for every method, no difference can be called significant."
    beats = _beats(results, rows)
    close = [row for row in others if not beats[best.method, row.method]]
    parts = [lead]
    if not close:
        parts.append("It is significantly above every other method.")
    elif len(close) == len(others):
        parts.append(f"{label} is not significantly above any other method.")
    elif 2 * len(close) > len(others):
        beaten = [row for row in others if beats[best.method, row.method]]
        parts.append(f"{label} is significantly above {_named(results, beaten)}, and no other.")
    else:
        parts.append(f"{label} is significantly above the others but for {_named(results, close)}.")
    if untrained := next((row for row in rows if row.method == _BASELINE), None):
        above = [row for row in rows if beats.get((row.method, untrained.method))]
        below = [row for row in rows if beats.get((untrained.method, row.method))]
        parts.append(f"Significantly above the untrained encoder: {_named(results, above) if above else 'none'}.")
        parts += [f"Significantly below it: {_named(results, below)}."] if below else []
    return " ".join(parts)


def verdicts(results: Results) -> dict[str, dict[str, str]]:
    """Describe the leading method and the significant differences, by scenario label and distribution label."""
    found: dict[str, dict[str, str]] = {}
    for (scenario, distribution), rows in _panels(results).items():
        verdict = _verdict(results, _peers(results, rows, rows[0].method))
        found.setdefault(SCENARIOS[scenario].label, {})[TITLES[distribution]] = verdict
    if lines := " ".join(against_cloning(results)):
        found.setdefault(SCENARIOS["offline_bc"].label, {})["Fine-tuning methods"] = lines
    return found


def doubts(results: Results, held: dict[tuple[str, str], float]) -> Iterator[str]:
    """Yield the ranking's caveats. `held` has the best constant-action score, by distribution and game."""
    scores = results.scores[results.scores["variant"] == "main"].dropna(subset="normalized")
    if scores.empty:
        return
    encoders = scores.groupby("method")["pretrain_seed"].nunique()
    if results.summary["iqm_low"].notna().any() and any(
        results.methods[name].luck[0] for name in encoders.index[encoders == 1]
    ):
        yield "Where a method has one encoder, the variance between encoders is assumed, by report.encoder_luck."
    counts = scores[scores["distribution"].isin(MAIN_DISTRIBUTIONS)].groupby("distribution", sort=False)["game"]
    if few := [f"{DISTRIBUTIONS[str(name)]} has {n}" for name, n in counts.nunique().items() if n < _FEW_GAMES]:
        yield f"Other games may rank the methods differently, and there are few here: {', '.join(few)}."
    misleading = (
        game if distribution in MAIN_DISTRIBUTIONS else f"{game}'s changed mode"
        for (distribution, game), each in results.normalisers.items()
        if reasons(game, *each, held.get((distribution, game), math.nan))
    )
    if games := list(dict.fromkeys(misleading)):
        yield f"Normalised scores mislead in {listed(games, _MOST_NAMED)}. tables/normalisers.csv says why."
    by_game = scores.groupby("game", sort=False)
    totals = by_game[["cut_off", "episodes"]].sum()
    if games := list(totals.index[2 * totals["cut_off"] > totals["episodes"]]):
        where = listed(games, _MOST_NAMED)
        yield f"Most episodes reached the step limit in {where}, so those scores cover only part of the game."
    best = scores.groupby(["scenario", "game", "method"], sort=False)["normalized"].mean().groupby(level=[0, 1]).max()
    for scenario, unlearnt in best[best < 0.1].reset_index().groupby("scenario")["game"]:
        yield f"In {SCENARIOS[str(scenario)].label}, no method reaches 0.1 in {listed(list(unlearnt), _MOST_NAMED)}."
