"""Figures and tables, from made-up scores whose aggregates are known."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.text import Text

from atari_pb.catalogue.methods import PAPER_METHODS, PAPER_SCENARIOS
from atari_pb.report import report_data
from atari_pb.report.contents import OUTPUTS
from atari_pb.report.drawing import bars, style
from atari_pb.report.figures.atc_curves import band
from atari_pb.report.notes import study_note
from atari_pb.report.output import Selection
from atari_pb.report.published import paper_normalisers, published_results
from atari_pb.report.results import SCORE_COLUMNS, PlotStyle, Results
from atari_pb.report.tables.observations import observations
from atari_pb.report.tables.reproduction import reproduction
from atari_pb.suites.atari.games import GAMES
from tests.support.studies import study

PAPERS = {name: PlotStyle(method.label, method.data_type) for name, method in PAPER_METHODS.items()}
TWENTY = PAPERS | {
    f"own{n}": PlotStyle(f"A rather long name of a method $x_{n}$ (lr 0.000{n})", "other") for n in range(5)
}
VARIANTS = ("main", "suboptimal", "expert", "1m", "100m", "resnet18")


def made_up(methods, games=("Boxing", "Pong", "Klax"), seeds=1, value=None, variants=("main",)):
    rng, rows = np.random.default_rng(0), []
    for scenario, variant, name, game, seed in product(PAPER_SCENARIOS, variants, methods, games, range(seeds)):
        distribution = GAMES[game].distribution
        if variant == "main" or (scenario == "offline_bc" and name in ("curl", "atc", "bc", "cql_d")):
            score = value(distribution, variant, name) + 0.001 * seed if value else rng.normal(-0.2, 1)
            rows.append([scenario, distribution, variant, name, game, seed, score, score, 0])
    sizes = {name: {"size": name, "model": name} for name in variants}
    return Results(
        pd.DataFrame(rows, columns=SCORE_COLUMNS), methods, "A note. " * 30, paper_normalisers(), sizes, reps=20
    )


def draw(name, results):
    output = next(output for output in OUTPUTS if output.name == name)
    return report_data.draw(output, results.select(output.runs))


@style.styled()
def assert_labels_are_apart_and_on_the_page(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    for axes in figure.axes:
        ticks = [tick.label1 for axis in (axes.xaxis, axes.yaxis) for tick in axis._update_ticks()]
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *ticks]
    boxes = [
        (text.get_text(), text.get_window_extent().padded(-0.6))
        for text in texts
        if text.get_text() and text.get_visible() and text.get_rotation() in (0, 90)
    ]
    assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []
    assert [
        text for text, box in boxes if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max))
    ] == []


@pytest.mark.parametrize("name", ["fig2", "fig4", "fig6", "fig10", "profiles", "improvement"])
@pytest.mark.parametrize("case", ["one of each", "twenty methods"])
@pytest.mark.slow
def test_figures_hold_at_the_extremes(name, case):
    few = case == "one of each"
    results = (
        made_up({"atc": PAPERS["atc"]}, ["Pong"], variants=VARIANTS)
        if few
        else made_up(TWENTY, seeds=3, variants=VARIANTS)
    )
    assert_labels_are_apart_and_on_the_page(draw(name, results))


@pytest.mark.slow
def test_figure_4s_bars_are_the_papers_printed_iqms_in_their_data_types_colour(tmp_path):
    figure = draw("fig4", published_results())
    bars = dict(
        zip((label.get_text() for label in figure.axes[0].get_xticklabels()), figure.axes[0].patches, strict=True)
    )
    assert (bars["Random"].get_height(), bars["ATC"].get_height()) == (-0.0077, 0.1389)
    assert (
        to_hex(bars["ATC"].get_facecolor()) == to_hex(bars["R3M"].get_facecolor()) != to_hex(bars["BC"].get_facecolor())
    )
    assert len(figure.axes[0].lines) == 1  # the zero line, and no intervals
    style.save(figure, "Figure 4.", tmp_path / "fig4")
    assert b"/FontFile2" in (tmp_path / "fig4.pdf").read_bytes()
    assert b"/Type3" not in (tmp_path / "fig4.pdf").read_bytes()


def test_table_19_is_the_papers():
    table = draw("table19", published_results())
    rows = {row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows}
    assert (rows["AirRaid"]["Reference"], rows["AirRaid"]["BC"], rows["IQM"]["ATC"]) == (7479.5, 4290.6, 0.1389)
    assert len(rows) == 52
    assert "The paper's numbers" in table.note


def test_missing_runs_are_marked_in_figures_and_tables():
    results = made_up({name: PAPERS[name] for name in ("atc", "bc")}, ["Boxing"], seeds=3, value=lambda *cell: 1)
    absent = (results.scores["method"] == "bc") | (results.scores["seed"] == 0)
    results.scores.loc[absent, ["score", "normalized"]] = np.nan
    figure = draw("fig4", results)
    assert [text.get_text() for text in figure.axes[0].texts] == ["2 of 3 runs", "missing"]
    assert [bar.get_height() for bar in figure.axes[0].patches] == [pytest.approx(1.0015)]
    assert "PARTIAL: 8 of 12" in " ".join(figure.get_label().split())
    assert draw("table19", results).rows[0][3:] == [
        "1.002 (2 of 3 runs)",
        "missing",
    ]


def as_the_paper_claims(distribution, variant, name):
    levels = {
        "id": {"none": 0, "image": 1, "video": 2, "demonstration": 3, "trajectory": 4},
        "near_ood": {"none": 0, "image": 1, "video": 2, "demonstration": 3, "trajectory": 1.5},
        "far_ood": {"none": 0, "image": 2, "video": 3, "demonstration": 1, "trajectory": 0.5},
    }
    better_in_id = {"expert": 0.2, "100m": 0.2, "1m": -0.2}.get(variant, 0) * (distribution == "id")
    return (
        levels[distribution][PAPERS[name].data_type]
        + better_in_id
        - 0.2 * (variant == "resnet18" and distribution != "far_ood")
    )


NINE = ("Boxing", "Breakout", "Krull", "Pong", "Alien", "Asterix", "Klax", "BasicMath", "Surround")


def verdicts(value, seeds=3, comparable=True, games=NINE):
    table = observations(made_up(PAPERS, games, seeds, value, VARIANTS), comparable)
    return {row[0]: row[2] for row in table.rows}


def test_observations_are_judged_by_the_intervals():
    names = ["O1", "O2", "O3", "O4", "O6", "O7", "O8"]
    assert verdicts(as_the_paper_claims) == dict.fromkeys(names, "supports")
    assert verdicts(lambda *cell: -as_the_paper_claims(*cell)) == dict.fromkeys(names, "contradicts") | {
        "O4": "supports"
    }
    for undecided in (
        verdicts(lambda *cell: 1),
        verdicts(as_the_paper_claims, seeds=2),
        verdicts(as_the_paper_claims, games=NINE[:-1]),
        verdicts(as_the_paper_claims, comparable=False),
    ):
        assert undecided == dict.fromkeys(names, "cannot decide")


@pytest.mark.parametrize("seeds", [2, 3])
def test_intervals_need_three_seeds_and_say_which_variance_they_cover(seeds):
    one = made_up(PAPERS, seeds=seeds)
    assert all((row[3] is not None) == (seeds == 3) for row in draw("correlation", one).rows)
    assert ("t-intervals cover the fine-tuning seeds" in one.footnote()) == (seeds == 3)
    assert ("fine-tuning seeds only" in replace(one, bootstrap=True).footnote()) == (seeds == 3)
    two = replace(one, bootstrap=True, scores=pd.concat([one.scores, one.scores.assign(pretrain_seed=1)]))
    assert ("2 pre-training seeds, resampled first" in two.footnote()) == (seeds == 3)


def test_the_reproduction_table_ranks_against_the_paper():
    paper = published_results()
    mirrored = made_up(
        paper.select(Selection()).methods,
        value=lambda distribution, variant, name: (
            -getattr(paper.by_cell.get(("offline_bc", distribution, variant, name)), "iqm", 0)
        ),
    )
    table = reproduction(mirrored, comparable=False)
    assert {round(row[-1], 6) for row in table.rows if row[0] == "offline_bc"} == {-1}
    assert "not comparable" in table.note


def test_the_note_says_what_was_dropped_swapped_or_unseen():
    games = {"pretrain": ["Boxing", "Skiing"], "finetune": ["Boxing", "Breakout", "Pong"], "exclude": ["Skiing"]}
    changed = study("paper", games=games, data={"origin": {"Pong": "record"}, "exclude_runs": {"Boxing": [5]}})
    note = study_note(changed, changed.tasks, {"Boxing": "rl_unplugged"})
    for part in (
        "Scale: paper",
        "RL Unplugged (Boxing)",
        "recorded here (Pong)",
        "the recorded agent (Pong)",
        "left out: Skiing",
        "Boxing [5]",
        "did not see: Breakout",
    ):
        assert part in note


def test_only_the_papers_figures_keep_its_narrower_intervals():
    results = made_up({"atc": PAPERS["atc"]}, ["Boxing", "Breakout", "Krull"], seeds=3)
    results = replace(results, scores=results.scores[results.scores["scenario"] == "offline_bc"], reps=500)
    papers, ours = draw("fig4", results), bars.by_method(results)
    widths = [np.ptp(figure.axes[0].lines[0].get_ydata()) for figure in (papers, ours)]
    assert 1.2 * widths[0] < widths[1] and "bootstrap" in papers.get_label() and "t-intervals" in ours.get_label()
    assert not any("A note" in text.get_text() for text in papers.findobj(Text))


def test_figure_4_leaves_out_what_a_scenario_did_not_run_and_has_one_scale():
    results = made_up({name: PAPERS[name] for name in ("atc", "bc")}, ["Boxing"], value=lambda *cell: 0.01)
    scores = results.scores.query("scenario == 'offline_bc' or method == 'bc'")
    for top, expected in ((0.01, 0.25), (2, pytest.approx(2, rel=0.1))):
        shown = scores.assign(normalized=scores["normalized"].mask(scores["method"] == "atc", top))
        offline, online = draw("fig4", replace(results, scores=shown)).axes
        assert [label.get_text() for label in online.get_xticklabels()] == ["BC"] and not online.texts
        assert offline.get_ylim() == online.get_ylim() and online.get_ylim()[1] == expected


def test_a_curves_band_has_width_where_runs_tie():
    wilson = 1.96**2 / (3 + 1.96**2)  # the upper end for none in three
    assert band(np.array([[5.0, 5, 5]])).ravel() == pytest.approx([5 - wilson, 5 + wilson], abs=1e-3)
    found = band(np.array([[0.0, 0, 0], [1, 2, 11]]))
    assert found.T.ravel() == pytest.approx([-10 * wilson, 10 * wilson, 1, 11], abs=1e-3)
