"""The score against the step of training, for the checkpoints of each training."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atari_pb.report.output import MAIN, FigureOutput, Selection
from atari_pb.scenarios import SCENARIOS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from atari_pb.report.results import Results


def draw(results: Results, unit: str = "Epochs of pre-training") -> Figure:
    from matplotlib.ticker import EngFormatter

    from atari_pb.report.drawing.style import COLOURS, COLUMN_WIDTH, add_note, legend, panels, short
    from atari_pb.report.results import ALL_GAMES

    cells, scenarios = results.and_all_games.by_cell, results.present("scenario", SCENARIOS)
    trainings: dict[str, list[tuple[float, str]]] = {}
    for name, look in results.methods.items():
        if look.step is not None:
            trainings.setdefault(look.training, []).append((look.step, name))
    figure, grid = panels(len(scenarios), 1, 1.9, COLUMN_WIDTH)
    colours, handles = list(COLOURS.values())[:0:-1], {}
    for (axes,), scenario in zip(grid, scenarios, strict=True):
        for number, (training, points) in enumerate(trainings.items()):
            rows = [
                (step, row) for step, name in sorted(points) if (row := cells.get((scenario, ALL_GAMES, "main", name)))
            ]
            steps, colour = [step for step, _ in rows], colours[number % len(colours)]
            iqms, lows, highs = ([getattr(row, key) for _, row in rows] for key in ("iqm", "iqm_low", "iqm_high"))
            (handles[training],) = axes.plot(steps, iqms, "o-", color=colour, markersize=3, label=short(training))
            axes.fill_between(steps, lows, highs, color=colour, alpha=0.2, linewidth=0)
        if untrained := cells.get((scenario, ALL_GAMES, "main", "random")):
            handles[""] = axes.axhline(
                untrained.iqm, color="#555555", linestyle="--", label=results.methods["random"].label
            )
        axes.set(title=SCENARIOS[scenario].label, xlabel=unit, ylabel="IQM over all games")
        axes.locator_params(nbins=5)
        if axes.get_xlim()[1] > 1e4:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid()
    legend(figure, list(handles.values()))
    return add_note(figure, results.footnote())


CAPTION = "The score of each checkpoint of a training."
OUTPUTS = [
    FigureOutput(
        "checkpoints",
        MAIN,
        draw,
        CAPTION,
        Selection(),
        when=lambda study: any(each.kept_from for each in study.main.methods),
    )
]
