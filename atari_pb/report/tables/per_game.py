"""Tables 19 to 33: mean scores in each game, with the IQM and the optimality gap below."""

from dataclasses import replace
from typing import Any

from atari_pb.report.contents import DATA_SIZE, OPTIMALITY
from atari_pb.report.drawing.table import Table, readable
from atari_pb.report.results import Results
from atari_pb.suites import TASKS

_OPTIMALITY_LABELS = dict(zip(OPTIMALITY, ("Suboptimal", "Mixed", "Expert"), strict=True))


def variant_label(results: Results, variants: tuple[str, ...], name: str) -> str:
    """Return a variant's legend label. Data and model sizes are the actual ones at this scale."""
    if variants == OPTIMALITY:
        return _OPTIMALITY_LABELS[name]
    if variants == DATA_SIZE:
        return f"{results.variants[name].get('size', name)} transitions"
    return results.variants[name]["model"] if "resnet18" in variants else name


def draw(results: Results, variants: tuple[str, ...]) -> Table:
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
    return Table(["Game", "Random agent", "Reference", *headers], rows, model + results.footnote(intervals=False))
