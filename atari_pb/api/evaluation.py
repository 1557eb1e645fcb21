"""`Evaluation`, the result of `evaluate`, and `load_result`."""

import math
import re
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.errors import UserError, os_errors_explained
from atari_pb.files import write_text
from atari_pb.leaderboard.merging import all_merged
from atari_pb.leaderboard.record import SIZES, Record
from atari_pb.report.beside_paper import beside_paper
from atari_pb.report.contents import SWEEP_CAPTION
from atari_pb.report.diagnostics import diagnostics
from atari_pb.report.drawing.table import latex_text
from atari_pb.report.findings import RANKING_CAPTION, TITLES
from atari_pb.report.findings import ranking as ranking_table
from atari_pb.report.other_scores import as_text, human_normalised, raw_scores
from atari_pb.report.results import ALL_GAMES, Results
from atari_pb.report.versus import NO_VERDICT, against_cloning, has_verdicts, method_named, standings, versus
from atari_pb.scenarios import SCENARIOS
from atari_pb.wording import counted, short_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_JUDGED = 5
_GROUP = ["scenario", "distribution"]


def _with_the_paper(ours: Results) -> Results:
    """Add the paper's methods to `ours`, in each distribution whose games all use the paper's normalisers."""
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
        "backbone": "not frozen" if row.frozen is False else "",
    }


class Evaluation:
    """The result of `evaluate` or `load_result`. Print it to see the ranking. Its tables are pandas DataFrames.

    - `ranking`: your encoders, the baselines and the paper's methods, best first in each scenario and distribution.
      `source` is `yours`, `baseline` or `paper`. `head_parameters` is counted in the distribution's first game.
      In the open benchmark, `large` marks encoders of over ten times its backbone's size, which are ranked apart.
    - `scores`, `summary`: your encoders' rows of `scores.csv` (each run) and `summary.csv` (aggregates).
    - `all_scores`: the rows of `scores.csv` for every method that has runs.
    - `raw_scores`: the scores in tasks that have no normalisers.
    - `human_normalised`: the aggregates over all games that are normalised by human scores.
    - `diagnostics`: each method's accuracies, feature statistics and held-out pre-training loss.
    - `warnings`: a list of the problems found in the encoder or the data.
    - `protocol`: a dict with the scale's `name` and `version`, and your `changes` to it.
    - `departures`: for each setting that differs from the paper's, the paper's value and the value used here.
    - `versions`: the versions of the packages that produced the runs.
    - `note`: a description of the scale, the data and the normalisers.
    """

    def __init__(self, record: Record) -> None:
        self._record, results = record, record.results()
        self.warnings, self.versions, self.departures = record.warnings, record.made_by, record.departures
        self.protocol = record.protocol.model_dump(include={"name", "version", "changes"})
        self._yours = yours = [name for name, entrant in record.methods.items() if entrant.source == "yours"]
        self.all_scores = results.scores
        self.scores = results.scores[results.scores["method"].isin(yours)].reset_index(drop=True)
        self._results, self._scale = _with_the_paper(results), record.protocol.name
        table = self._results.summary
        self.summary = table[table["method"].isin(yours)].assign(note=results.whole_note).reset_index(drop=True)
        self.note, self._ours = self._results.footnote(), results
        self.raw_scores, self.human_normalised = raw_scores(results), human_normalised(results)
        self.ranking, self.diagnostics = self._ranked(table), diagnostics(results)

    def _ranked(self, table: pd.DataFrame) -> pd.DataFrame:
        """Sort a summary best first, and add each method's rank, label, source and sizes."""
        sizes = pd.DataFrame(
            [
                [*key.split("/"), name, *sizes]
                for name, each in self._record.methods.items()
                for key, sizes in each.sizes.items()
            ],
            columns=[*_GROUP, "method", *SIZES],
        )
        overall = sizes.drop_duplicates(["scenario", "method"]).assign(distribution=ALL_GAMES)
        ranking = table.merge(pd.concat([sizes, overall]), how="left").astype(
            {"parameters": "Int64", "head_parameters": "Int64"}
        )
        methods = ranking["method"]
        ranking["large"] = [self._results.methods[name].large for name in methods]
        # A method from the paper that lacks one of these games is shown without a rank.
        ranks = (
            ranking["iqm"]
            .where(ranking["missing"] == 0)
            .groupby([ranking[key] for key in (*_GROUP, "large")])
            .rank("min", ascending=False)
        )
        ranking.insert(2, "rank", ranks.astype("Int64"))
        ranking.insert(5, "label", [self._results.methods[name].label for name in methods])
        sources = dict.fromkeys(self._ours.methods, "baseline") | dict.fromkeys(self._yours, "yours")
        ranking.insert(6, "source", [sources.get(name, "paper") for name in methods])
        ranking["frozen"] = [self._results.methods[name].frozen for name in methods]
        order = {name: place for place, name in enumerate([*SCENARIOS, *TITLES])}
        return ranking.drop(columns="variant").sort_values(
            [*_GROUP, "large", "rank"],
            key=lambda column: column.map(order) if column.name in _GROUP else column,
            ignore_index=True,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluation, (self._record,)

    def versus(self, name: str) -> pd.DataFrame:
        """Compare your encoders with the method `name`, and return the score differences (yours minus that method's).

        The table has a row for each distribution and one for `all`. A row's `verdict` needs at least three games.
        """
        rival = method_named(name, self._results)
        if self._yours == [rival]:
            raise UserError(f"{rival} is your own method. Name another of the ranking.")
        table = versus(self._results, self._yours, rival).drop(columns="variant")
        return table.set_axis(table["distribution"].tolist())

    def to_latex(self, path: Path | str | None = None, *, label: str = "ranking") -> str:
        """Return the ranking as a LaTeX table with the label `tab:<label>`. If `path` is given, also save it there."""
        if self.ranking.empty:
            raise UserError("Tasks without normalisers have no ranking. Their table is `raw_scores`.")
        text = latex_text(ranking_table(self._results), RANKING_CAPTION, label)
        if path is not None:
            with os_errors_explained():
                write_text(Path(path), text)
        return text

    def save(self, path: Path | str) -> Path:
        """Save the result as one JSON file and return its path. `load_result` opens it without config or source."""
        self._record.save(path := Path(path).expanduser())
        return path

    def merge(self, *others: "Evaluation", pool: Collection[str] = ()) -> "Evaluation":
        """Return a new result with the runs of this one and of `others`. Different protocols raise `UserError`.

        `pool` names the methods whose encoders differ only in their pre-training seed, and so count as one method.
        """
        return Evaluation(all_merged([("The other result", each._record) for each in (self, *others)], pool))

    def __repr__(self) -> str:
        blocks, no_verdict, panels = [], "", list(self.ranking.groupby(_GROUP, sort=False))
        if self.ranking["distribution"].nunique() > 1:  # a single distribution already covers all games
            overall = self._ours.and_all_games.summary.query(f"distribution == '{ALL_GAMES}'")
            panels += self._ranked(overall).groupby(_GROUP, sort=False)
        for (scenario, distribution), rows in panels:
            games = rows["games"].max()
            title = f"{SCENARIOS[str(scenario)].label}, {TITLES[str(distribution)]}, {counted(games, 'game')}"
            no_verdict = no_verdict if has_verdicts(str(distribution), games) else f"{NO_VERDICT} "
            table = pd.DataFrame(map(_shown, rows.itertuples()))
            blocks.append(f"{title}\n{table.loc[:, (table != '').any()].to_string(index=False)}")
        warning = f"Rankings at the {self._scale} scale are no evidence. " if self._scale in ("test", "demo") else ""
        warnings = (textwrap.fill(f"warning: {each}", 110) for each in self.warnings)
        note = textwrap.fill(f"{'* marks yours. ' if blocks else ''}{no_verdict}{warning}{self.note}", 110)
        sentences = *standings(self._ours, self._yours[:_MOST_JUDGED]), *against_cloning(self._ours)
        verdicts = (textwrap.fill(each, 110) for each in sentences)
        return "\n\n".join([*warnings, *blocks, *verdicts, *as_text(self._ours), note])

    def plot(self, path: Path | str | None = None) -> "Figure":
        """Return the ranking as a Matplotlib bar chart. With `path`, also save it there, beside a caption file."""
        from atari_pb.report.drawing import bars

        draw = partial(bars.by_method, self._results) if len(self.ranking) else partial(bars.by_task, self._ours)
        return _drawn(draw, "Every method after fine-tuning.", path)

    def plot_sweep(self, path: Path | str | None = None) -> "Figure":
        """Return a figure of the score against each setting in a `sweep` or `keep_epochs`. `path` is as in `plot`."""
        if not any(self._ours.methods[name].swept for name in self._ours.method_names()):
            raise UserError(
                "No method here has a `sweep` or `keep_epochs`. For separate encoders, use plot_checkpoints."
            )
        return _sweep_figure(self._ours, path)

    def plot_checkpoints(self, path: Path | str | None = None, steps: Mapping[str, float] | None = None) -> "Figure":
        """Return a figure of the score against the training step, for encoders that are checkpoints of one run.

        `steps` maps each encoder's name to its step. By default, the step is the one number in which the names differ,
        as in `"10k"` and `"100k"`, and a result with a sweep is drawn by `plot_sweep`. `path` is as in `plot`.
        """
        if not steps and any(self._ours.methods[name].swept for name in self._yours):
            return self.plot_sweep(path)
        styles = {name: replace(style, swept={}) for name, style in self._ours.methods.items()}
        for given, step in (steps or _steps_in({name: styles[name].label for name in self._yours})).items():
            name = method_named(str(given), self._ours)
            styles[name] = replace(styles[name], family="Yours", swept={"step": float(step)})
        return _sweep_figure(replace(self._ours, methods=styles), path)


def _steps_in(labels: Mapping[str, str]) -> dict[str, float]:
    numbers = [re.findall(r"(\d+(?:\.\d+)?(?:e\+?\d+)?)(?:([kKM])(?![a-z]))?", label) for label in labels.values()]
    varying = [each for each in zip(*numbers, strict=False) if len(set(each)) > 1]
    if len(varying) != 1 or len(set(map(len, numbers))) > 1 or len(set(varying[0])) < len(labels):
        raise UserError("The encoders' names do not differ in just one number. Give steps={name: step, ...}.")
    units = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6}
    return {name: float(number) * units[unit] for name, (number, unit) in zip(labels, varying[0], strict=True)}


def _drawn(draw: Callable[[], "Figure"], caption: str, path: Path | str | None) -> "Figure":
    from atari_pb.report.drawing import style

    with style.styled():
        figure = draw()
        if path is not None:
            figure.savefig(path, dpi=200)
            style.save_caption(figure, caption, Path(path).with_suffix(""))
    return figure


def _sweep_figure(results: Results, path: Path | str | None) -> "Figure":
    from atari_pb.report.figures import checkpoints

    return _drawn(partial(checkpoints.draw, results), SWEEP_CAPTION, path)


def load_result(path: Path | str, *more: Path | str, pool: Collection[str] = ()) -> Evaluation:
    """Load a file that `Evaluation.save` wrote. Several files are merged, with `pool`, as by `Evaluation.merge`."""
    return Evaluation(all_merged([(str(each), Record.load(Path(each).expanduser())) for each in (path, *more)], pool))
