"""What `evaluate` returns."""

import math
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.config.departures import departures
from atari_pb.report.beside_paper import beside_paper
from atari_pb.report.collect import collect, short_count
from atari_pb.report.other_scores import as_text, human_normalised, raw_scores
from atari_pb.report.results import Results
from atari_pb.report.stored import Stored
from atari_pb.report.warnings import study_warnings
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.arm import Run
from atari_pb.study.study import Study
from atari_pb.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GROUP = ["scenario", "distribution"]
_SIZES = ["parameters", "input", "features", "head_parameters"]


def _sizes(run: Run) -> list[Any]:
    sizes: Any = read_run(run.job.path).get("sizes")
    if sizes is None:  # version 1 of a run's file
        from atari_pb.models.encoder_file import load_encoder
        from atari_pb.scenarios import policy_file

        assert isinstance(run.job.spec, RunSpec)
        backbone = load_encoder(run.encoder.path, run.encoder.extras.code)
        sizes = policy_file.sizes(backbone, policy_file.new_head(run.job.spec, backbone), run.task.spec.observations)
    return ["x".join(map(str, size)) if isinstance(size, list) else size for size in map(sizes.get, _SIZES)]


def _with_the_paper(ours: Results) -> Results:
    """`ours` and the paper's methods, in each distribution whose games are all normalised as the paper's are."""
    scores = ours.scores
    others = scores["distribution"][scores["normalized_by"] != "paper"]
    shared = scores["scenario"].isin(PAPER_SCENARIOS) & ~scores["distribution"].isin(others)
    if not shared.any():
        return ours
    both = beside_paper(replace(ours, scores=scores[shared]))
    return replace(both, scores=pd.concat([both.scores, scores[~shared]]), methods=ours.methods | both.methods)


def _shown(row: Any) -> dict[str, str]:
    interval = "" if math.isnan(row.iqm_low) else f"{row.iqm_low:.3f} to {row.iqm_high:.3f}"
    known = row.source != "paper"
    return {
        "rank": ("*" if row.source == "yours" else "") + ("" if pd.isna(row.rank) else str(row.rank)),
        "encoder": row.label,
        "IQM": f"{row.iqm:.3f}" + (" (partial)" if row.missing else ""),
        "95% interval": interval,
        "parameters": short_count(row.parameters) if known else "",
        "input": row.input if known else "",
        "features": row.features if known else "",
        "head": short_count(row.head_parameters) if known else "",
    }


class Evaluation:
    """`scores` and `summary` are the encoder's rows of the CSV files of those names.

    `ranking` has it beside the baselines and the paper's methods, best first in each scenario and distribution. Its
    `source` is `yours`, `baseline` or `paper`. The head's parameters are those in the first game of a distribution.
    `departures` maps each setting that is not the paper's to the paper's value and this one.
    `warnings` lists what was found wrong with the encoder or the data, and `versions` the packages that made the runs.
    `raw_scores` has the tasks without normalisers, and `human_normalised` the aggregates over all games that humans'
    scores normalise.
    """

    def __init__(self, study: Study, entry: str) -> None:
        results = collect(study, study.runs, stored := Stored())
        self.warnings = study_warnings(study, stored)
        self.versions = stored.versions(study.runs)
        self.departures = departures(study.settings)
        results = replace(results, note=results.note.replace("tables/departures.csv", "`departures`"))
        yours = {run.method.name for run in study.runs if run.method.entry == entry}
        self.scores = results.scores[results.scores["method"].isin(yours)].reset_index(drop=True)
        self._results, self._scale = _with_the_paper(results), study.settings.scale
        table = self._results.summary
        self.summary = table[table["method"].isin(yours)].assign(note=results.note).reset_index(drop=True)
        self.note, self._ours = self._results.footnote(), results
        self.raw_scores, self.human_normalised = raw_scores(results), human_normalised(results)

        first_runs = {run.cell: run for run in reversed(study.runs)}
        sizes = pd.DataFrame(
            [[*cell, *_sizes(run)] for cell, run in first_runs.items()], columns=[*_GROUP, "variant", "method", *_SIZES]
        )
        ranking = table.merge(sizes, how="left").astype({"parameters": "Int64", "head_parameters": "Int64"})
        methods = ranking["method"]
        # A method of the paper's that lacks one of these games is shown, and takes no rank.
        ranks = (
            ranking["iqm"]
            .where(ranking["missing"] == 0)
            .groupby([ranking[key] for key in _GROUP])
            .rank("min", ascending=False)
        )
        ranking.insert(2, "rank", ranks.astype("Int64"))
        ranking.insert(5, "label", [self._results.methods[name].label for name in methods])
        ranking.insert(
            6,
            "source",
            ["yours" if name in yours else "baseline" if name in results.methods else "paper" for name in methods],
        )
        order = {name: place for place, name in enumerate([*SCENARIOS, *DISTRIBUTIONS])}
        self.ranking = ranking.drop(columns="variant").sort_values(
            [*_GROUP, "rank"],
            key=lambda column: column.map(order) if column.name in _GROUP else column,
            ignore_index=True,
        )

    def __repr__(self) -> str:
        blocks = []
        for (scenario, distribution), rows in self.ranking.groupby(_GROUP, sort=False):
            games = rows["games"].max()
            title = f"{SCENARIOS[str(scenario)].label}, {DISTRIBUTIONS[str(distribution)]}, {counted(games, 'game')}"
            table = pd.DataFrame(map(_shown, rows.itertuples()))
            blocks.append(f"{title}\n{table.loc[:, (table != '').any()].to_string(index=False)}")
        warning = f"Rankings at the {self._scale} scale are no evidence. " if self._scale in ("test", "demo") else ""
        warnings = (textwrap.fill(f"warning: {each}", 110) for each in self.warnings)
        note = textwrap.fill(f"{'* marks yours. ' if blocks else ''}{warning}{self.note}", 110)
        return "\n\n".join([*warnings, *blocks, *as_text(self._ours), note])

    def plot(self, path: Path | str | None = None) -> "Figure":
        """The ranking as bars. With a `path`, it is also saved there, in the format of its suffix."""
        from atari_pb.report.drawing import bars, style

        with style.styled():
            figure = bars.by_method(self._results) if len(self.ranking) else bars.by_task(self._ours)
            if path is not None:
                figure.savefig(path, dpi=200)
        return figure
