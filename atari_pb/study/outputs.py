"""Which figures and tables there are, and which runs each needs. Drawing them is `analysis`'s job."""

from collections.abc import Iterable
from dataclasses import dataclass

from atari_pb.catalogue.methods import PAPER_SCENARIOS

MAIN_DISTRIBUTIONS = ("id", "near_ood", "far_ood")
OPTIMALITY, DATA_SIZE, MODEL_SIZE = ("suboptimal", "main", "expert"), ("1m", "main", "100m"), ("resnet18", "main")
MASKED_AND_RIVALS = {"curl": "mae", "atc": "siammae"}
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
_OFFLINE = ("offline_bc",)

SCORE_FIGURES = {
    "fig2": Selection(_OFFLINE),
    "fig4": Selection(),
    "fig6": Selection(variants=OPTIMALITY),
    "fig7": Selection(variants=DATA_SIZE),
    "fig8": Selection(variants=MODEL_SIZE),
    "fig9": Selection(distributions=("mode_change",)),
    "fig10": Selection(distributions=("id", "near_ood"), methods=(*MASKED_AND_RIVALS, *MASKED_AND_RIVALS.values())),
    "profiles": Selection(),
    "improvement": Selection(),
    "curves": Selection(),
}
EIGENCAM_FIGURES = {
    "fig5": ("SpaceInvaders", "Assault", "Surround"),
    "fig11": ("SpaceInvaders", "Boxing"),
    "fig12": ("Assault", "Pong"),
}
REPRESENTATIVES = ("random", "curl", "atc", "bc", "cql_d")

PER_GAME_TABLES = {
    f"table{first + offset}": Selection((scenario,), (distribution,), variants)
    for first, scenario, variants in (
        (19, "offline_bc", ("main",)),
        (22, "online_rl", ("main",)),
        (25, "offline_bc", OPTIMALITY),
        (28, "offline_bc", DATA_SIZE),
        (31, "offline_bc", ("resnet18",)),
    )
    for offset, distribution in enumerate(MAIN_DISTRIBUTIONS)
}
SCORE_TABLES = PER_GAME_TABLES | {
    "correlation": Selection(tuple(PAPER_SCENARIOS)),
    "reproduction": Selection(tuple(PAPER_SCENARIOS), variants=None),
    "observations": Selection(tuple(PAPER_SCENARIOS), variants=None),
    "cut_off": Selection(distributions=None),
    "normalisers": Selection(distributions=None),
    "robust_summary": Selection(distributions=None),
    "beside_paper": Selection(tuple(PAPER_SCENARIOS)),
}


def variant_figures(variants: Iterable[str]) -> dict[str, Selection]:
    """A figure for each variant that is not one of the paper's."""
    own = (name for name in variants if name not in (*OPTIMALITY, *DATA_SIZE, *MODEL_SIZE))
    return {f"variant_{name}": Selection(variants=("main", name)) for name in own}


PUBLISHED_FIGURES = ("fig2", "fig4", "fig6", "fig7", "fig8", "fig10")
PUBLISHED_TABLES = (*PER_GAME_TABLES, "correlation")
