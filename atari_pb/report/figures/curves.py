"""The learning curves of fine-tuning, over all games."""

from __future__ import annotations

from typing import TYPE_CHECKING

from atari_pb.report.output import BEYOND, FigureOutput, Selection
from atari_pb.scenarios import SCENARIOS

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure

    from atari_pb.report.report_data import ReportData


def draw(data: ReportData) -> Figure:
    import numpy as np

    from atari_pb.report.drawing.lines import method_lines, sampled_curves
    from atari_pb.report.drawing.style import add_note
    from atari_pb.statistics.aggregates import Weights, aggregates, normalise

    results = data.results
    records = zip(results.scores["file"], (data.stored.run(run.job) for run in data.runs), strict=True)
    by_file = {file: record.curve for file, record in records if record}

    def line(scenario: str, runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        traces = []
        for distribution, game, file in runs[["distribution", "game", "file"]].to_numpy():
            steps, values = by_file[file]
            if SCENARIOS[scenario].curve_is_score:
                random, reference, _ = results.normalisers[distribution, game]
                values = np.array([normalise(value, random, reference) for value in values.tolist()])
            traces.append(np.stack([steps, values]))
        grid, sampled = sampled_curves(traces)
        return grid, aggregates(sampled, Weights.of(runs["game"].factorize()[0]))[0]

    figure = method_lines(results, line, lambda scenario: SCENARIOS[scenario].curve_axes)
    return add_note(figure, f"Lines are IQMs over games and seeds. {results.key} {results.footnote(intervals=False)}")


OUTPUTS = [FigureOutput("curves", BEYOND, draw, "Learning curves of fine-tuning.", Selection(), reads_files=True)]
