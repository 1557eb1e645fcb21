"""Tables of the scores themselves."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from atari_pb.analysis.results import CELL, Results, interval_note
from atari_pb.analysis.statistics import FEWEST_SEEDS, pearson
from atari_pb.analysis.tables.table import Table, readable
from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.outputs import DATA_SIZE, OPTIMALITY
from atari_pb.suites import TASKS

# Observation O4, as the paper prints it.
_PAPERS_CORRELATIONS = {"id": 0.85, "near_ood": 0.61, "far_ood": 0.63}
_OPTIMALITY_LABELS = dict(zip(OPTIMALITY, ("Suboptimal", "Mixed", "Expert"), strict=True))


def note_without_intervals(results: Results) -> str:
    return f"{results.note} {interval_note(replace(results, reps=0))}"


def variant_label(results: Results, variants: tuple[str, ...], name: str) -> str:
    """A variant's name among those that it is compared with. Sizes are the true ones."""
    if variants == OPTIMALITY:
        return _OPTIMALITY_LABELS[name]
    if variants == DATA_SIZE:
        return f"{results.variants[name].get('size', name)} transitions"
    return results.variants[name]["model"] if "resnet18" in variants else name


def per_game(results: Results, variants: tuple[str, ...]) -> Table:
    """Tables 19 to 33: mean scores, with the IQM and the optimality gap below."""
    results = replace(results, reps=0)
    scenario, distribution, *_ = results.cells()[0]
    pairs = [
        (variant, name)
        for name in results.method_names()
        for variant in variants
        if (scenario, distribution, variant, name) in results.by_cell
    ]
    headers = [
        results.methods[name].label + (f" ({variant_label(results, variants, variant)})" if len(variants) > 1 else "")
        for variant, name in pairs
    ]
    grouped = results.scores.groupby(["game", "variant", "method"])["score"].agg(["mean", "count", "size"])
    runs = dict(zip(grouped.index, grouped.to_numpy().tolist(), strict=True))

    def marked(value: float, finished: float, wanted: float) -> Any:
        if not finished < wanted:
            return value
        return f"{readable(value)} ({finished:.0f} of {wanted:.0f} runs)" if finished else "missing"

    games = sorted(set(results.scores["game"]), key=list(TASKS).index)
    rows: list[list[Any]] = [
        [game, *results.normalisers[distribution, game][:2]]
        + [marked(*runs[game, *pair]) if (game, *pair) in runs else None for pair in pairs]
        for game in games
    ]
    summaries = [results.by_cell[scenario, distribution, *pair] for pair in pairs]
    for label, column in (("IQM", "iqm"), ("Optimality gap", "optimality_gap")):
        rows.append(
            [label, None, None, *(marked(getattr(row, column), row.runs, row.runs + row.missing) for row in summaries)]
        )
    model = f"Backbone: {results.variants['resnet18']['model']}. " if variants == ("resnet18",) else ""
    return Table(["Game", "Random agent", "Reference", *headers], rows, model + note_without_intervals(results))


def scenario_correlations(results: Results) -> dict[str, tuple[int, float, float, float]]:
    """By distribution: how many methods have both IQMs whole, and Pearson's r between them with its interval."""
    found = {}
    for distribution in results.present("distribution", _PAPERS_CORRELATIONS):
        cells = [
            [results.by_cell.get((scenario, distribution, "main", name)) for scenario in PAPER_SCENARIOS]
            for name in results.method_names()
        ]
        pairs = [[row.iqm for row in pair] for pair in cells if all(row and not row.missing > 0 for row in pair)]  # type: ignore[union-attr]
        found[distribution] = (len(pairs), *pearson(*np.array(pairs).reshape(-1, 2).T))
    return found


def correlation(results: Results) -> Table:
    seeds = max(results.scores[column].nunique() for column in ("seed", "pretrain_seed"))
    rows = [
        [
            DISTRIBUTIONS[name],
            count,
            r,
            *(bounds if seeds >= FEWEST_SEEDS else (None, None)),
            _PAPERS_CORRELATIONS[name],
        ]
        for name, (count, r, *bounds) in scenario_correlations(replace(results, reps=0)).items()
    ]
    columns = ["Distribution", "Methods", "Pearson r", "95% low", "95% high", "The paper's r"]
    return Table(columns, rows, note_without_intervals(results))


def cut_off(results: Results) -> Table:
    rows = []
    for (scenario, distribution, _, name), runs in results.scores.groupby(CELL, sort=False):
        played = runs["episodes"].sum()
        by_game = runs.groupby("game")[["cut_off", "episodes"]].sum()
        mostly = by_game.index[2 * by_game["cut_off"] > by_game["episodes"]]
        share = float(runs["cut_off"].sum() / played) if played else math.nan
        rows.append([scenario, distribution, name, int(played), share, ", ".join(mostly)])
    columns = ["Scenario", "Distribution", "Method", "Episodes", "Share cut off", "Games where most were"]
    return Table(columns, rows, note_without_intervals(results))
