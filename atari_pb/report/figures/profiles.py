"""Performance profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atari_pb.report.output import BEYOND, FigureOutput, Selection

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from atari_pb.report.results import Results


def draw(results: Results) -> Figure:
    import numpy as np

    from atari_pb.report.drawing.lines import method_lines
    from atari_pb.report.drawing.style import add_note
    from atari_pb.statistics.aggregates import Weights

    known = results.scores["normalized"].dropna()
    ends = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 1)
    thresholds = np.linspace(np.clip(ends[0], -1, 0) - 0.05, np.clip(ends[1], 1, 3) + 0.05, 300)

    def line(scenario: str, runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        shares = Weights.of(runs["game"].factorize()[0]).shares
        return thresholds, (runs["normalized"].to_numpy() > thresholds[:, None]) @ shares

    figure = method_lines(results, line, lambda scenario: ("Normalised score τ", "Share of runs above τ"))
    return add_note(figure, f"{results.key} {results.footnote(intervals=False)}")


_CAPTION = "Performance profiles: the share of runs above each normalised score."
OUTPUTS = [FigureOutput("profiles", BEYOND, draw, _CAPTION, Selection())]
