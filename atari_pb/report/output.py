"""The declaration of a figure or table: its name, its caption, the runs that it needs and its drawing function."""

import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.arm import Cell, Run
from atari_pb.study.jobs import Job
from atari_pb.study.study import BENCHMARK, Study

MAIN, BESIDE, ABLATIONS, SEEN, BEYOND, BY_GAME, SETTINGS, ATC = SECTIONS = (
    "Main results", "Beside the paper", "Ablations", "What encoders see", "Beyond the IQM", "Scores by game",
    "Data and settings", "ATC study",
)  # fmt: skip
MAIN_DISTRIBUTIONS = tuple(name for name in DISTRIBUTIONS if name != "mode_change")


@dataclass(frozen=True)
class Selection:
    """A filter on cells, which are (scenario, distribution, variant, method). A field of None matches anything."""

    scenarios: tuple[str, ...] | None = None
    distributions: tuple[str, ...] | None = MAIN_DISTRIBUTIONS
    variants: tuple[str, ...] | None = ("main",)
    methods: tuple[str, ...] | None = None

    def of(self, cells: Iterable[Cell]) -> list[Cell]:
        """Return the selected cells. When comparing variants, keep only scenarios and methods that have a variant."""
        wanted = (self.scenarios, self.distributions, self.variants, self.methods)
        chosen = [
            cell
            for cell in cells
            if all(names is None or name in names for name, names in zip(cell, wanted, strict=True))
        ]
        if self.variants is None or self.variants == ("main",):
            return chosen
        varied = {(scenario, method) for scenario, _, variant, method in chosen if variant != "main"}
        return [cell for cell in chosen if (cell[0], cell[3]) in varied]

    def runs_in(self, study: Study) -> list[Run]:
        return [run for cell in self.of(study.by_cell) for run in study.by_cell[cell]]


EVERYTHING = Selection(distributions=None, variants=None)


@dataclass(frozen=True)
class Output:
    """A figure or a table. It is skipped if the study has none of its `runs`, or if `when` returns a false value."""

    folder: ClassVar[str]
    name: str
    section: str | None
    """The page heading that the output appears under. With None, the output is made only on request."""
    draw: Callable[[Any], Any]
    """A function that takes the `Results` of `runs`, and returns a Matplotlib figure or a `Table`."""
    caption: str
    runs: Selection | None = None
    _: KW_ONLY
    jobs: Callable[[Study], Iterable[Job]] = lambda study: ()
    """The jobs that the output needs besides its runs and their normalisers."""
    when: Callable[[Study], object] = lambda study: True
    reads_files: bool = False
    """Whether `draw` takes `ReportData` instead of `Results`. An output without `runs` always takes `ReportData`."""
    reads_costs: bool = False
    published: bool = False
    """Whether the output is also drawn from the paper's printed numbers."""
    study: str = BENCHMARK

    @property
    def is_the_papers(self) -> bool:
        """Whether this is one of the paper's figures, which use the paper's bootstrap intervals."""
        return re.fullmatch(r"fig\d+", self.name) is not None

    @property
    def part(self) -> str:
        return f"{self.folder}/{self.name}"


class FigureOutput(Output):
    folder = "figures"


class TableOutput(Output):
    folder = "tables"


# A "part" of a report is a figure, a table, the scores or the page.
SCORES, PAGE = "tables/scores", "report"
RANKING = "logs/ranking.txt"
"""The ranking as text. The scores job and the page job write it, and the workflow prints it at the end."""


def files_of(part: str) -> list[str]:
    """Return a part's file names, relative to the report's folder."""
    suffixes = ("pdf", "png", "caption.txt", "caption.tex") if part.startswith(FigureOutput.folder) else ("csv", "tex")
    special = {SCORES: ["tables/scores.csv", "tables/summary.csv", "tables/summary.tex"], PAGE: ["report.html"]}
    return special.get(part, [f"{part}.{suffix}" for suffix in suffixes])
