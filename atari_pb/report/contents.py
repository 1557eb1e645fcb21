"""The list of all figures and tables. Planning reads it, so their drawing code is imported only on use."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from importlib import import_module
from pkgutil import iter_modules, resolve_name
from typing import Any

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.config.methods import Method
from atari_pb.report import figures, tables
from atari_pb.report.output import (
    ABLATIONS,
    ATC,
    BESIDE,
    BEYOND,
    BY_GAME,
    EVERYTHING,
    MAIN,
    SEEN,
    SETTINGS,
    FigureOutput,
    Output,
    Selection,
    TableOutput,
)
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.atc.comparisons import ONLINE
from atari_pb.study.jobs import Job
from atari_pb.study.study import STUDIES, Study
from atari_pb.suites.atari.games import GAMES

OPTIMALITY, DATA_SIZE, MODEL_SIZE = ("suboptimal", "main", "expert"), ("1m", "main", "100m"), ("resnet18", "main")
MASKED_AND_RIVALS = {"curl": "mae", "atc": "siammae"}
SWEEP_CAPTION = "The score against each swept setting or checkpoint, with its 95% interval."
VERSUS_CAPTION = "Each method's IQM minus its rival's, and its probability of improvement, on the same games."
_REPRESENTATIVES = ("random", "curl", "atc", "bc", "cql_d")
_IN_THE_PAPER = Selection(tuple(PAPER_SCENARIOS))
_WITH_VARIANTS = Selection(tuple(PAPER_SCENARIOS), variants=None)
_LISTED = set[str]()
"""The modules that draw the outputs listed here."""


def _listed(
    kind: type[Output],
    name: str,
    section: str | None,
    caption: str,
    runs: Selection | None = None,
    by: str = "",
    given: tuple[object, ...] = (),
    **options: Any,
) -> Output:
    """Declare an output that the file of its name draws, or else `by`: a `file` or `file:function` in its folder.

    The function, by default `draw`, also gets the arguments in `given`. `options` are further fields of `Output`.
    """
    module, _, function = f"atari_pb.report.{kind.folder}.{by or name}".partition(":")
    _LISTED.add(module)
    reference = f"{module}:{function or 'draw'}"
    return kind(name, section, lambda shown: resolve_name(reference)(shown, *given), caption, runs, **options)


_figure, _table = partial(_listed, FigureOutput), partial(_listed, TableOutput)


def _on_atari(study: Study) -> bool:
    return all(task.game in GAMES for task in study.tasks)


def _sources(study: Study) -> set[str]:
    return {each.source for each in study.normalisers.values()}


def eigencam_encoders(study: Study, number: int) -> list[tuple[Method, Job]]:
    """List a figure's encoders: for Figure 5, one per data type plus the user's; for the other figures, all."""
    encoders = study.frozen_encoders()
    few = [(method, job) for method, job in encoders if method.name in _REPRESENTATIVES or method.is_own]
    return (few or encoders) if number == 5 else encoders


def _eigencam(number: int, shown: str) -> Output:
    return _figure(
        f"fig{number}",
        SEEN,
        f"Figure {number}. Eigen-CAM of each frozen backbone's last feature map, on a frame from the emulator. {shown}",
        by="heat_maps:eigencams",
        given=(number,),
        jobs=lambda study: [job for _, job in eigencam_encoders(study, number)],
        when=lambda study: study.tasks[0].game in GAMES and study.frozen_encoders(),
    )


def _by_variant(name: str, variants: tuple[str, ...], caption: str, published: bool = True) -> Output:
    runs = Selection(variants=variants)
    return _figure(name, ABLATIONS, caption, runs, by="by_variant", given=(variants,), published=published)


def _atc_curves(study: str, name: str, caption: str) -> Output:
    def jobs(planned: Study) -> list[Job]:
        return [run.job for run in planned.shown.get(name, {}).values()]

    return _figure(name, ATC, caption, by="atc_curves", given=(name,), jobs=jobs, when=jobs, study=study)


def _attention(study: str, scenes: int) -> Output:
    def jobs(planned: Study) -> list[Job]:
        """Return the jobs that the figure needs: the RL run if an encoder is trained online, or else the encoder's."""
        runs = planned.shown.get("attention", {}).values()
        return [run.job if run.variant == ONLINE else run.encoder for run in runs]

    caption, by = "Where each encoder's last feature map is strongest.", "heat_maps:attention_maps"
    return _figure("attention", ATC, caption, by=by, given=(scenes,), jobs=jobs, when=jobs, study=study)


def _per_game(first: int, scenario: str, variants: tuple[str, ...], varied: str = "") -> Iterator[Output]:
    for number, distribution in enumerate(("id", "near_ood", "far_ood"), first):
        shown = f"{PAPER_SCENARIOS[scenario]} in {DISTRIBUTIONS[distribution]} games{varied}"
        caption, runs = f"Table {number}. Mean scores of {shown}.", Selection((scenario,), (distribution,), variants)
        yield _table(f"table{number}", BY_GAME, caption, runs, by="per_game", given=(variants,), published=True)


def _of_normalisers(name: str, caption: str) -> Output:
    runs, by = Selection(distributions=None), f"normalisers:{name}"
    return _table(name, BEYOND, caption, runs, by, jobs=lambda study: study.held_actions.values(), reads_files=True)


def _shares_an_axis(study: Study) -> bool:
    return any(task.game in GAMES and study.normalisers[task].source == "paper" for task in study.tasks)


_BESIDE = "These scores beside the paper's methods, on the same games."
_RAW = "Raw scores in tasks without normalisers, beside a random agent's."
_OF_RAW: Any = {"jobs": lambda study: study.jobs_for(study.raw_runs), "when": lambda study: study.raw_runs}

_OUTPUTS = [
    _figure(
        "fig2",
        MAIN,
        "Figure 2. Offline BC by the type of data that pre-training used.",
        Selection(("offline_bc",)),
        by="by_data_type",
        published=True,
    ),
    _figure(
        "fig4",
        MAIN,
        "Figure 4. Every method after fine-tuning, by scenario and distribution.",
        Selection(),
        by="by_method:by_method",
        published=True,
    ),
    _eigencam(5, "One method of each data type."),
    _by_variant("fig6", OPTIMALITY, "Figure 6. Pre-training on data from weaker and stronger demonstrators."),
    _by_variant("fig7", DATA_SIZE, "Figure 7. Pre-training on less and on more data."),
    _by_variant("fig8", MODEL_SIZE, "Figure 8. A smaller backbone beside the main one."),
    _figure(
        "fig9",
        ABLATIONS,
        "Figure 9. Fine-tuning in another mode of a pre-training game.",
        Selection(distributions=("mode_change",)),
        by="by_method:by_method",
    ),
    _figure(
        "fig10",
        ABLATIONS,
        "Figure 10. The masked objectives beside their contrastive rivals, by the size of a game's objects.",
        Selection(distributions=("id", "near_ood"), methods=(*MASKED_AND_RIVALS, *MASKED_AND_RIVALS.values())),
        by="by_object_size",
        when=_on_atari,
        published=True,
    ),
    _eigencam(11, "Two ID games."),
    _eigencam(12, "Two Near-OOD games."),
    _figure("beside_paper", BESIDE, _BESIDE, _IN_THE_PAPER, by="by_method:beside_the_paper", when=_shares_an_axis),
    _figure("raw_scores", MAIN, _RAW, by="by_method:raw_scores", **_OF_RAW),
    _figure(
        "checkpoints",
        MAIN,
        SWEEP_CAPTION,
        Selection(),
        when=lambda study: any(run.method.swept for run in Selection().runs_in(study)),
    ),
    _figure(
        "contact_sheet",
        SETTINGS,
        "Frames from each game's data.",
        jobs=lambda study: study.samples.values(),
        when=lambda study: study.samples,
    ),
    _figure("curves", BEYOND, "Learning curves of fine-tuning.", Selection(), by="lines:curves", reads_files=True),
    _figure(
        "improvement",
        BEYOND,
        "Probability of improvement: how often one method's run beats another's in the same game.",
        Selection(),
    ),
    _figure(
        "profiles",
        BEYOND,
        "Performance profiles: the share of runs above each normalised score.",
        Selection(),
        by="lines:profiles",
    ),
    _atc_curves("atc", "arms", "PPO with an encoder that is learnt online, by each method."),
    _atc_curves("atc", "objectives", "PPO on each objective's frozen encoder."),
    _atc_curves("atc", "fig13", "Pre-training on one game, on all, and on the others."),
    _atc_curves("atc", "shift", "Pre-training with each probability of a random shift."),
    _atc_curves("atc_control", "arms", "SAC with an encoder that its critics or ATC train, or that is not trained."),
    _atc_curves("atc_control", "objectives", "SAC on each objective's frozen encoder."),
    _atc_curves("atc_control", "multi_task", "SAC on one frozen encoder from several tasks."),
    _atc_curves("atc_control", "shift", "SAC on a frozen encoder, with each kind of shift."),
    _atc_curves("atc_first_person", "arms", "PPO with an encoder that is learnt online, by each method."),
    _atc_curves("atc_first_person", "objectives", "PPO on each objective's frozen encoder."),
    _atc_curves("atc_first_person", "shift", "Pre-training with each probability of a random shift."),
    _attention("atc", scenes=1),
    _attention("atc_first_person", scenes=2),
    *_per_game(19, "offline_bc", ("main",)),
    *_per_game(22, "online_rl", ("main",)),
    *_per_game(25, "offline_bc", OPTIMALITY, ", by data optimality"),
    *_per_game(28, "offline_bc", DATA_SIZE, ", by data size"),
    *_per_game(31, "offline_bc", ("resnet18",), ", with the smaller backbone"),
    _table("beside_paper", BESIDE, _BESIDE, _IN_THE_PAPER, when=_shares_an_axis),
    _table("raw_scores", MAIN, _RAW, by="other_scores:raw_table", **_OF_RAW),
    _table(
        "human_normalised",
        MAIN,
        "Human-normalised scores over all games, and the games that each encoder saw in pre-training.",
        Selection(),
        by="other_scores:human_table",
        when=lambda study: "human" in _sources(study),
    ),
    _table("versus", MAIN, VERSUS_CAPTION, Selection(), when=lambda study: len({key[3] for key in study.by_cell}) > 1),
    _table(
        "correlation",
        MAIN,
        "Correlation between the methods' IQMs in offline BC and in online RL (observation O4).",
        _IN_THE_PAPER,
        when=lambda study: _on_atari(study) and {*PAPER_SCENARIOS} <= {*study.settings.scenarios},
        published=True,
    ),
    _table(
        "observations",
        BESIDE,
        "The paper's observations, judged by this run.",
        _WITH_VARIANTS,
        when=_on_atari,
        reads_files=True,
    ),
    _table(
        "reproduction",
        BESIDE,
        "This run's IQMs beside those that the paper prints.",
        _WITH_VARIANTS,
        when=lambda study: _on_atari(study) and "open" not in _sources(study),
        reads_files=True,
    ),
    _of_normalisers("normalisers", "Each game's normalisers. Those that mislead come first."),
    _of_normalisers("robust_summary", "Aggregates with and without the games whose normalisers mislead."),
    _table("cut_off", BEYOND, "Episodes that were cut off at the step limit.", Selection(distributions=None)),
    _table(
        "pretraining", SEEN, "Each encoder at the end of pre-training.", jobs=Study.pretrained, when=Study.pretrained
    ),
    _table(
        "probes",
        None,
        "Held-out linear probes on each frozen encoder.",
        jobs=lambda study: [job for _, job in study.probes],
    ),
    _table("compute", SETTINGS, "Time spent, by stage and device.", EVERYTHING, reads_files=True, reads_costs=True),
    _table("data", SETTINGS, "The slices that were trained on.", EVERYTHING, jobs=Study.pretrained, reads_files=True),
    _table(
        "hyperparameters",
        SETTINGS,
        "The settings. A method's own override those of pretrain.",
        by="settings:hyperparameters",
    ),
    *(
        _table(
            "departures",
            SETTINGS,
            "Where this run's settings differ from the paper's.",
            by="settings:departures",
            study=study,
        )
        for study in STUDIES
    ),
]


def _page_order(output: Output) -> tuple[bool, str]:
    """Sort the paper's main figure first, and the other outputs in numeric order (fig9 before fig10)."""
    return output.name != "fig4", re.sub(r"\d+", lambda number: number[0].zfill(4), output.name)


# Any other file in these folders declares its own `OUTPUTS`, so that a new figure or table takes only one file.
_MODULES = (each.name for folder in (figures, tables) for each in iter_modules(folder.__path__, f"{folder.__name__}."))
_ADDED = [output for name in _MODULES if name not in _LISTED for output in import_module(name).OUTPUTS]
OUTPUTS: list[Output] = sorted([*_OUTPUTS, *_ADDED], key=_page_order)
PUBLISHED = [output for output in OUTPUTS if output.published]


def outputs_of(study: str, variants: Iterable[str]) -> list[Output]:
    own = [
        _by_variant(f"variant_{name}", ("main", name), f"The variant {name} beside the main study.", published=False)
        for name in variants
        if name not in (*OPTIMALITY, *DATA_SIZE, *MODEL_SIZE)
    ]
    return [output for output in (*OUTPUTS, *own) if output.study == study]
