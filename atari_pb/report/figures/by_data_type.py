"""Figure 2: one bar per data type. Random is the only baseline shown, since the others train their backbone."""

import math

import numpy as np
from matplotlib.figure import Figure

from atari_pb.catalogue.methods import DATA_TYPES
from atari_pb.report.drawing.bars import bar, bar_panels, finish_axes
from atari_pb.report.drawing.style import COLOURS, add_note
from atari_pb.report.results import Results


def draw(results: Results) -> Figure:
    groups: dict[str, list[str]] = {}
    for name in results.method_names():
        if (data_type := results.methods[name].data_type) != "none" or name == "random":
            groups.setdefault(data_type, []).append(name)
    groups = groups or {"none": results.method_names()}
    labels = ["Random" if groups[data_type] == ["random"] else DATA_TYPES[data_type] for data_type in groups]
    figure, grid = bar_panels(results, len(groups), [label[:10] for label in labels])
    for axes, scenario, distribution, title in grid:
        for place, (data_type, names) in enumerate(groups.items()):
            rows = [row for name in names if (row := results.by_cell.get((scenario, distribution, "main", name)))]
            iqms = [row.iqm for row in rows if not math.isnan(row.iqm)]
            mean = rows[0]._replace(iqm=np.mean(iqms) if iqms else math.nan, iqm_low=math.nan) if rows else None
            if mean is not None:
                mean = mean._replace(runs=sum(row.runs for row in rows), missing=sum(row.missing for row in rows))
            bar(axes, place, mean, COLOURS[data_type])
            axes.plot([place] * len(iqms), iqms, "o", color="black", markerfacecolor="white", markersize=2.5, mew=0.5)
        finish_axes(axes, title, range(len(groups)), labels, rotation=35)
    return add_note(
        figure, f"A bar is the mean of its methods' IQMs, which are the dots. {results.footnote(intervals=False)}"
    )
