"""What a figure or a table is, and how it names its runs. `contents.py` lists them, and `analysis` draws them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, ClassVar

from atari_pb.specs.task import DISTRIBUTIONS

if TYPE_CHECKING:
    from atari_pb.study.jobs import Job
    from atari_pb.study.reports import Reports

MAIN_DISTRIBUTIONS = tuple(name for name in DISTRIBUTIONS if name != "mode_change")
OPTIMALITY, DATA_SIZE, MODEL_SIZE = ("suboptimal", "main", "expert"), ("1m", "main", "100m"), ("resnet18", "main")
MASKED_AND_RIVALS = {"curl": "mae", "atc": "siammae"}
EIGENCAM_GAMES = {5: ("SpaceInvaders", "Assault", "Surround"), 11: ("SpaceInvaders", "Boxing"), 12: ("Assault", "Pong")}
Cell = tuple[str, str, str, str]
"""(scenario, distribution, variant, method)"""


@dataclass(frozen=True)
class Selection:
    """Some cells of the study. None means any."""

    scenarios: tuple[str, ...] | None = None
    distributions: tuple[str, ...] | None = MAIN_DISTRIBUTIONS
    variants: tuple[str, ...] | None = ("main",)
    methods: tuple[str, ...] | None = None

    def of(self, cells: Iterable[Cell]) -> list[Cell]:
        """Where variants are compared with the main study, only what they ran too is taken from it."""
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


EVERYTHING = Selection(distributions=None, variants=None)


@dataclass(frozen=True)
class Output:
    """A study leaves it out where it has none of its `runs`, or where `when` says no."""

    folder: ClassVar[str]

    name: str
    section: str | None
    """Its heading on the page. With None it is made only on request."""
    draw: str
    """`module:function`, imported on use. The function takes the `Results` of `runs`, and `options` as keywords."""
    caption: str
    runs: Selection | None = None
    _: KW_ONLY
    jobs: "Callable[[Reports], Iterable[Job]]" = lambda reports: ()
    """What it needs besides its runs and their normalisers."""
    when: "Callable[[Reports], object]" = lambda reports: True
    options: Mapping[str, object] = field(default_factory=dict)
    reads_files: bool = False
    """Whether `draw` takes a `Source` in place of `Results`, as it always does where there are no `runs`."""
    reads_costs: bool = False
    published: bool = False
    """Whether it is also drawn from the paper's printed numbers."""
    study: str = "all"

    @property
    def part(self) -> str:
        return f"{self.folder}/{self.name}"


class Figure(Output):
    folder = "figures"


class Table(Output):
    folder = "tables"


# The parts of a report are its figures and tables, and these two.
SCORES, PAGE = "tables/scores", "report"
RANKING = "logs/ranking.txt"
"""The jobs of the scores and of the page leave it, for the workflow to end with."""


def files_of(part: str) -> list[str]:
    """Under the report's folder."""
    suffixes = ("pdf", "png") if part.startswith(Figure.folder) else ("csv", "tex")
    special = {SCORES: ["tables/scores.csv", "tables/summary.csv", "tables/summary.tex"], PAGE: ["report.html"]}
    return special.get(part, [f"{part}.{suffix}" for suffix in suffixes])
