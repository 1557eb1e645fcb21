"""Tables 19 to 33: mean scores in each game, with the IQM and the optimality gap below."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.report.drawing.table import Table, readable
from atari_pb.report.figures.by_variant import DATA_SIZE, OPTIMALITY, variant_label
from atari_pb.report.output import BY_GAME, Selection, TableOutput
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.suites import TASKS

if TYPE_CHECKING:
    from atari_pb.report.results import Results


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


def _tables(first: int, scenario: str, variants: tuple[str, ...], varied: str = "") -> Iterator[TableOutput]:
    for number, distribution in enumerate(("id", "near_ood", "far_ood"), first):
        shown = f"{PAPER_SCENARIOS[scenario]} in {DISTRIBUTIONS[distribution]} games{varied}"
        caption, runs = f"Table {number}. Mean scores of {shown}.", Selection((scenario,), (distribution,), variants)
        yield TableOutput(f"table{number}", BY_GAME, partial(draw, variants=variants), caption, runs, published=True)


OUTPUTS = [
    *_tables(19, "offline_bc", ("main",)),
    *_tables(22, "online_rl", ("main",)),
    *_tables(25, "offline_bc", OPTIMALITY, ", by data optimality"),
    *_tables(28, "offline_bc", DATA_SIZE, ", by data size"),
    *_tables(31, "offline_bc", ("resnet18",), ", with the smaller backbone"),
]
