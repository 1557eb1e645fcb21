"""Figure 10: the ID and Near-OOD games together, split by the paper's Table 18."""

from dataclasses import replace

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from atari_pb.report.contents import MASKED_AND_RIVALS
from atari_pb.report.drawing.bars import Y_LABEL, bar, finish_axes, tint
from atari_pb.report.drawing.style import COLOURS, COLUMN_WIDTH, PAGE_WIDTH, add_note, legend, panels
from atari_pb.report.results import Results
from atari_pb.scenarios import SCENARIOS
from atari_pb.suites.atari.games import GAMES


def draw(results: Results) -> Figure:
    sizes = ("small", "medium", "large")
    scores = results.scores.assign(distribution=[str(GAMES[game].object_size) for game in results.scores["game"]])
    regrouped = replace(results, scores=scores, printed=None)
    names = regrouped.present("method", [name for pair in MASKED_AND_RIVALS.items() for name in pair])
    colours = {
        name: tint(COLOURS[results.methods[name].data_type], 0.4 if name in MASKED_AND_RIVALS else 1.0)
        for name in names
    }
    scenarios, width = results.present("scenario", SCENARIOS), 0.8 / len(names)
    figure, grid = panels(1, len(scenarios), 2.1, PAGE_WIDTH if len(scenarios) > 1 else COLUMN_WIDTH)
    counts = scores.groupby("distribution")["game"].nunique()
    labels = [f"{size.capitalize()} objects\ngames: {counts.get(size, 0)}" for size in sizes]
    for axes, scenario in zip(grid[0], scenarios, strict=True):
        for place, size in enumerate(sizes):
            for number, name in enumerate(names if size in counts else ()):
                x = place + (number - (len(names) - 1) / 2) * width
                bar(axes, x, regrouped.by_cell.get((scenario, size, "main", name)), colours[name], width)
        finish_axes(axes, SCENARIOS[scenario].label, range(len(sizes)), labels, rotation=0)
    grid[0, 0].set_ylabel(Y_LABEL)
    legend(figure, [Patch(color=colour, label=results.methods[name].label) for name, colour in colours.items()])
    recomputed = "These IQMs are recomputed from its per-game means." if results.printed is not None else ""
    return add_note(figure, f"{regrouped.footnote()} {recomputed}")
