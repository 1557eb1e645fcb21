"""Comparing results with the paper's methods, whose aggregates are recomputed on the same games."""

from dataclasses import replace

import numpy as np
import pandas as pd

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.report.output import Selection
from atari_pb.report.published import published_results
from atari_pb.report.results import PlotStyle, Results
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.statistics.correlation import rank_correlation
from atari_pb.suites.atari.games import GAMES

_PAPERS = "paper:"


def beside_paper(ours: Results) -> Results:
    """Add the paper's methods to `ours`. Only games that use the paper's normalisers are comparable, and are kept."""
    games = [game for (_, game), (*_, source) in ours.normalisers.items() if source == "paper" and game in GAMES]
    ours = ours.select(Selection(tuple(PAPER_SCENARIOS))).on_games(games)
    paper = published_results().select(Selection(tuple(ours.present("scenario", SCENARIOS))))
    shown = pd.MultiIndex.from_frame(ours.scores[["scenario", "game"]])
    theirs = paper.scores[pd.MultiIndex.from_frame(paper.scores[["scenario", "game"]]).isin(shown)]
    # A cell that is absent from the transcription counts as a missing run, so that its bar is marked.
    whole = ours.scores[["scenario", "distribution", "variant", "game"]].drop_duplicates()
    whole = whole.merge(theirs[["method"]].drop_duplicates(), how="cross")
    theirs = whole.merge(theirs, how="left").assign(method=lambda rows: _PAPERS + rows["method"], seed=0)
    styles = {_PAPERS + name: PlotStyle(f"{old.label} (paper)", old.data_type) for name, old in paper.methods.items()}
    combined = replace(
        ours, scores=pd.concat([ours.scores, theirs.dropna(axis=1, how="all")]), methods=ours.methods | styles
    )
    agreement = "; ".join(
        f"{SCENARIOS[scenario].label} {DISTRIBUTIONS[distribution]} {value:.2f}"
        for (scenario, distribution), value in subset_agreement(combined).items()
    )
    combined.note = (
        f"Methods marked (paper) are the paper's per-game means, recomputed on the same games "
        f"({ours.scores['game'].nunique()}); they are not its printed aggregates. "
        f"Rank correlation of those methods on these games with their printed ranking on all: {agreement}. {ours.note}"
    )
    return combined


def subset_agreement(combined: Results) -> dict[tuple[str, str], float]:
    printed = published_results().by_cell
    pairs: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for (scenario, distribution, variant, name), row in replace(combined, reps=0).by_cell.items():
        if name.startswith(_PAPERS) and row.runs:
            full = printed[scenario, distribution, variant, name.removeprefix(_PAPERS)].iqm
            pairs.setdefault((scenario, distribution), []).append((row.iqm, full))
    return {key: rank_correlation(*np.array(values).T) for key, values in pairs.items()}
