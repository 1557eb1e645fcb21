"""Every figure and table, in the page's order. A new one is a file with its function, and an entry here."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.comparisons import needed_by
from atari_pb.study.jobs import Job
from atari_pb.study.outputs import (
    DATA_SIZE,
    EIGENCAM_GAMES,
    EVERYTHING,
    MASKED_AND_RIVALS,
    MODEL_SIZE,
    OPTIMALITY,
    Figure,
    Output,
    Selection,
    Table,
)
from atari_pb.study.study import BENCHMARK
from atari_pb.suites.atari.games import GAMES

if TYPE_CHECKING:
    from atari_pb.study.reports import Reports

MAIN, BESIDE, ABLATIONS, SEEN, BEYOND, BY_GAME, SETTINGS = SECTIONS = (
    "Main results", "Beside the paper", "Ablations", "What encoders see", "Beyond the IQM", "Scores by game",
    "Data and settings",
)  # fmt: skip
_FIGURES, _TABLES = "atari_pb.analysis.figures", "atari_pb.analysis.tables"
_PAPERS = tuple(PAPER_SCENARIOS)
_BY_SIZE = Selection(distributions=("id", "near_ood"), methods=(*MASKED_AND_RIVALS, *MASKED_AND_RIVALS.values()))


def _on_atari(reports: "Reports") -> bool:
    return all(task.game in GAMES for task in reports.study.tasks)


def _on_the_papers_axis(reports: "Reports") -> bool:
    study = reports.study
    return any(task.game in GAMES and study.normalisers[task].source == "paper" for task in study.tasks)


def _without_open_data(reports: "Reports") -> bool:
    return _on_atari(reports) and all(each.source != "open" for each in reports.study.normalisers.values())


def _held_actions(reports: "Reports") -> Iterable[Job]:
    return reports.study.held_actions.values()


def _variants(name: str, variants: tuple[str, ...], caption: str, published: bool = True) -> Figure:
    draw, runs = f"{_FIGURES}.bars:by_variant", Selection(variants=variants)
    return Figure(name, ABLATIONS, draw, caption, runs, options={"variants": variants}, published=published)


def _eigencam(number: int, shown: str, only_few: bool = False) -> Figure:
    caption = f"Figure {number}. Eigen-CAM of each frozen backbone's last feature map, on a frame from the emulator."
    return Figure(
        f"fig{number}",
        SEEN,
        f"{_FIGURES}.frames:eigencams",
        f"{caption} {shown}",
        jobs=lambda reports: [job for _, job in reports.eigencam_encoders(only_few)],
        when=lambda reports: reports.study.tasks[0].game in GAMES and reports.frozen_encoders(),
        options={"games": EIGENCAM_GAMES[number], "only_few": only_few},
    )


def _per_game(first: int, scenario: str, variants: tuple[str, ...], varied: str = "") -> Iterable[Table]:
    for number, distribution in enumerate(("id", "near_ood", "far_ood"), first):
        shown = f"{PAPER_SCENARIOS[scenario]} in {DISTRIBUTIONS[distribution]} games{varied}"
        caption, runs = f"Table {number}. Mean scores of {shown}.", Selection((scenario,), (distribution,), variants)
        draw = f"{_TABLES}.scores:per_game"
        yield Table(f"table{number}", BY_GAME, draw, caption, runs, options={"variants": variants}, published=True)


def _atc(study: str, name: str, caption: str, function: str = "curves", **options: object) -> Figure:
    def jobs(reports: "Reports") -> list[Job]:
        return needed_by(reports.study, name)

    draw, options = f"{_FIGURES}.atc:{function}", {"figure": name, **options}
    return Figure(name, "ATC study", draw, caption, jobs=jobs, when=jobs, options=options, study=study)


def _departures(study: str) -> Table:
    caption = "Where this run's settings differ from the paper's."
    return Table("departures", SETTINGS, f"{_TABLES}.provenance:departures", caption, study=study)


# fmt: off
OUTPUTS: list[Output] = [
    Figure("fig4", MAIN, f"{_FIGURES}.bars:by_method",
           "Figure 4. Every method after fine-tuning, by scenario and distribution.", Selection(), published=True),
    Figure("fig2", MAIN, f"{_FIGURES}.bars:by_data_type",
           "Figure 2. Offline BC by the type of data that pre-training used.",
           Selection(("offline_bc",)), published=True),
    Table("correlation", MAIN, f"{_TABLES}.scores:correlation",
          "Correlation between the methods' IQMs in offline BC and in online RL (observation O4).", Selection(_PAPERS),
          when=lambda reports: _on_atari(reports) and {*_PAPERS} <= {*reports.study.settings.scenarios},
          published=True),

    Figure("beside_paper", BESIDE, f"{_FIGURES}.bars:beside_the_papers",
           "These scores beside the paper's methods, on the same games.", Selection(_PAPERS), when=_on_the_papers_axis),
    Table("beside_paper", BESIDE, "atari_pb.analysis.beside_paper:table",
          "These scores beside the paper's methods, on the same games.", Selection(_PAPERS), when=_on_the_papers_axis),
    Table("observations", BESIDE, f"{_TABLES}.reproduction:observations_of",
          "The paper's observations, judged by this run.",
          Selection(_PAPERS, variants=None), when=_on_atari, reads_files=True),
    Table("reproduction", BESIDE, f"{_TABLES}.reproduction:reproduction_of",
          "This run's IQMs beside those that the paper prints.",
          Selection(_PAPERS, variants=None), when=_without_open_data, reads_files=True),

    _variants("fig6", OPTIMALITY, "Figure 6. Pre-training on data from weaker and stronger play."),
    _variants("fig7", DATA_SIZE, "Figure 7. Pre-training on less and on more data."),
    _variants("fig8", MODEL_SIZE, "Figure 8. A smaller backbone beside the main one."),
    Figure("fig9", ABLATIONS, f"{_FIGURES}.bars:by_method",
           "Figure 9. Fine-tuning in another mode of a pre-training game.", Selection(distributions=("mode_change",))),
    Figure("fig10", ABLATIONS, f"{_FIGURES}.bars:by_object_size",
           "Figure 10. The masked objectives beside their contrastive rivals, by the size of a game's objects.",
           _BY_SIZE, when=_on_atari, published=True),

    _eigencam(5, "One method of each data type.", only_few=True),
    _eigencam(11, "Two ID games."),
    _eigencam(12, "Two Near-OOD games."),
    Table("pretraining", SEEN, f"{_TABLES}.provenance:pretraining", "Each encoder at the end of pre-training.",
          jobs=lambda reports: reports.pretrained(), when=lambda reports: reports.pretrained()),
    Table("probes", None, f"{_TABLES}.provenance:probes", "Held-out linear probes on each frozen encoder.",
          jobs=lambda reports: [job for _, job in reports.probes]),

    Figure("profiles", BEYOND, f"{_FIGURES}.distributions:profiles",
           "Performance profiles: the share of runs above each normalised score.", Selection()),
    Figure("improvement", BEYOND, f"{_FIGURES}.distributions:improvements",
           "Probability of improvement: how often one method's run beats another's in the same game.", Selection()),
    Figure("curves", BEYOND, f"{_FIGURES}.distributions:curves",
           "Learning curves of fine-tuning.", Selection(), reads_files=True),
    Table("normalisers", BEYOND, f"{_TABLES}.normalisers:normalisers",
          "Each game's normalisers. Those that mislead come first.",
          Selection(distributions=None), jobs=_held_actions, reads_files=True),
    Table("robust_summary", BEYOND, f"{_TABLES}.normalisers:robust_summary",
          "Aggregates with and without the games whose normalisers mislead.",
          Selection(distributions=None), jobs=_held_actions, reads_files=True),
    Table("cut_off", BEYOND, f"{_TABLES}.scores:cut_off",
          "Episodes that were cut off at the step limit.", Selection(distributions=None)),

    *_per_game(19, "offline_bc", ("main",)),
    *_per_game(22, "online_rl", ("main",)),
    *_per_game(25, "offline_bc", OPTIMALITY, ", by data optimality"),
    *_per_game(28, "offline_bc", DATA_SIZE, ", by data size"),
    *_per_game(31, "offline_bc", ("resnet18",), ", with the smaller backbone"),

    Figure("contact_sheet", SETTINGS, f"{_FIGURES}.frames:contact_sheet", "Frames from each game's data.",
           jobs=lambda reports: reports.samples.values(), when=lambda reports: reports.samples),
    Table("data", SETTINGS, f"{_TABLES}.provenance:data", "The slices that were trained on.",
          EVERYTHING, jobs=lambda reports: reports.pretrained(), reads_files=True),
    _departures(BENCHMARK),
    Table("hyperparameters", SETTINGS, f"{_TABLES}.provenance:hyperparameters",
          "The settings. A method's own override those of pretrain."),
    Table("compute", SETTINGS, f"{_TABLES}.provenance:compute", "Time spent, by stage and device.",
          EVERYTHING, reads_files=True, reads_costs=True),

    _atc("atc", "arms", "PPO with an encoder that is learnt online, in each of the ways."),
    _atc("atc", "objectives", "PPO on each objective's frozen encoder."),
    _atc("atc", "fig13", "Pre-training on one game, on all, and on the others."),
    _atc("atc", "shift", "Pre-training with each chance of a shift."),
    _atc("atc", "attention", "Where each encoder's last feature map is strongest.", "attention_maps"),
    _departures("atc"),

    _atc("atc_control", "arms", "SAC with an encoder that its critics train, that ATC trains, or that is not trained."),
    _atc("atc_control", "objectives", "SAC on each objective's frozen encoder."),
    _atc("atc_control", "multi_task", "SAC on one frozen encoder from several tasks."),
    _atc("atc_control", "shift", "SAC on a frozen encoder, with each kind of shift."),
    _departures("atc_control"),

    _atc("atc_first_person", "arms", "PPO with an encoder that is learnt online, in each of the ways."),
    _atc("atc_first_person", "objectives", "PPO on each objective's frozen encoder."),
    _atc("atc_first_person", "shift", "Pre-training with each chance of a shift."),
    _atc("atc_first_person", "attention", "Where each encoder's last feature map is strongest.", "attention_maps",
         scenes=2),
    _departures("atc_first_person"),
]
# fmt: on
PUBLISHED = [output for output in OUTPUTS if output.published]


def outputs_of(study: str, variants: Iterable[str]) -> list[Output]:
    """Each of the benchmark's variants that is not one of the paper's adds a figure."""
    own = [name for name in variants if study == BENCHMARK and name not in (*OPTIMALITY, *DATA_SIZE, *MODEL_SIZE)]
    return [output for output in OUTPUTS if output.study == study] + [
        _variants(f"variant_{name}", ("main", name), f"The variant {name} beside the main study.", published=False)
        for name in own
    ]


def caption(name: str) -> str:
    return next(output.caption for output in OUTPUTS if output.name == name)
