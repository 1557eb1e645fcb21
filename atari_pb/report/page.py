"""Writing `report.html`, a self-contained page with the whole report."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from atari_pb import __version__
from atari_pb.config.loading import shipped_workflow
from atari_pb.files import write_text
from atari_pb.report import diagnostics
from atari_pb.report.drawing.screens import clip
from atari_pb.report.drawing.table import Table, frame_table, readable
from atari_pb.report.findings import RANKING_CAPTION, doubts, rankings, table_key, verdicts
from atari_pb.report.misleading import reasons
from atari_pb.report.notes import pretrained_on
from atari_pb.report.output import BESIDE, MAIN, SECTIONS, FigureOutput, Output
from atari_pb.report.report_data import ReportData
from atari_pb.report.results import Results
from atari_pb.report.stored import Stored
from atari_pb.report.versus import RULE
from atari_pb.study.study import Study
from atari_pb.suites import OWN_SUITES
from atari_pb.wording import with_and


@dataclass
class Picture:
    caption: str
    content: bytes
    kind: str = "png"
    note: str = ""


def picture(caption: str, stem: Path) -> Picture:
    note = Path(f"{stem}.caption.txt").read_text().removeprefix(caption).strip()
    return Picture(caption, Path(f"{stem}.png").read_bytes(), note=note)


@dataclass
class Listing(Table):
    caption: str


def listing(caption: str, table: Table) -> Listing:
    """Convert a table for the page, dropping its empty columns."""
    shown = [n for n in range(len(table.columns)) if not table.rows or any(readable(row[n]) for row in table.rows)]
    rows = [[row[n] for n in shown] for row in table.rows]
    return Listing([table.columns[n] for n in shown], rows, " ".join(table.note.split()), caption)


def _facts(study: Study, results: Results, stored: Stored) -> dict[str, str]:
    settings, play = study.settings, study.settings.play
    pretrained = (
        ", ".join(each.games) + (f" ({each.dataset})" if each.dataset else "") for each in pretrained_on(study)
    )
    return {
        "Methods": ", ".join(results.methods[name].label for name in results.method_names()),
        "Pre-trained on": "; ".join(dict.fromkeys(pretrained)) or "nothing",
        "Fine-tuned on": ", ".join(task.name for task in study.scored_tasks),
        "Runs": f"{len(study.runs):,}: scenarios {', '.join(settings.scenarios)}; seeds {list(settings.seeds)}; "
        f"{play.episodes} {'segments' if play.segments else 'episodes'} each, "
        f"of at most {play.longest(settings.emulator.max_steps):,} steps",
        "Runs made by": "; ".join(f"{name} {with_and(each)}" for name, each in stored.versions(study.runs).items()),
        "Report made by": f"atari_pb {__version__}",
    }


def _caveats(study: Study, results: Results) -> list[str]:
    caveats = []
    if missing := int(results.scores["normalized"].mask(results.is_raw, results.scores["score"]).isna().sum()):
        caveats.append(f"This report is partial: {missing:,} of {len(study.runs):,} runs have no score yet.")
    if (scale := study.settings.scale) in ("test", "demo"):
        caveats.append(f"The {scale} scale shows that the pipeline works. Its rankings are no evidence.")
    return caveats


def _best_agent(study: Study, results: Results) -> list[Picture]:
    scores = results.scores.dropna(subset="normalized")
    scores = scores[[game not in OWN_SUITES or OWN_SUITES[game].restores for game in scores["game"]]]
    if scores.empty:
        return []
    games = zip(scores["distribution"], scores["game"], strict=True)
    sound = [not reasons(game, *results.normalisers[distribution, game]) for distribution, game in games]
    best = scores.assign(sound=sound).sort_values(["sound", "normalized"], ascending=False, kind="stable").index[0]
    run, score = study.runs[best], scores["normalized"][best]
    named = f"{run.method.label}, {run.scenario}, {run.task.game}"
    caption = f"One of the best runs (normalised score {score:.2f}), in its first episode: {named}."
    return [Picture(caption, clip(run, study), "gif")]


def write_page(
    study: Study,
    results: Results,
    folder: Path,
    outputs: Sequence[Output],
    tables: Mapping[str, Table],
    warnings: Sequence[str],
    stored: Stored,
) -> None:
    """Write the page. `results` covers all the study's runs, and the figures in `outputs` are read from `folder`."""
    sections: dict[str | None, list[Picture | Listing]] = {heading: [] for heading in SECTIONS}
    if (published := folder / "published" / "figures" / "fig4.png").exists():
        sections[BESIDE].append(Picture("The paper's Figure 4, from its printed numbers.", published.read_bytes()))
    for figure in (output for output in outputs if isinstance(output, FigureOutput)):
        sections.setdefault(figure.section, []).append(picture(figure.caption, folder / figure.part))
    summary = frame_table(results.summary)
    sections[MAIN] += [listing("Aggregates of every method.", summary)] if summary.rows else []
    for table in (output for output in outputs if output.part in tables):
        sections.setdefault(table.section, []).append(listing(table.caption, tables[table.part]))
    sections[MAIN] += _best_agent(study, results)
    page = page_text(
        results,
        sections,
        title=f"Atari-PB at {study.settings.scale} scale",
        warnings=[*_caveats(study, results), *warnings],
        doubts=list(doubts(results, ReportData(study, stored=stored).held_scores())),
        facts=_facts(study, results, stored),
    )
    write_text(folder / "report.html", page)


def page_text(results: Results, sections: Mapping[Any, Sequence[Picture | Listing]], **words: object) -> str:
    """Render the page's template. `words` holds its `title`, `warnings`, `doubts` and `facts`."""
    jinja = Environment(
        loader=PackageLoader("atari_pb", "report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    jinja.filters |= {"readable": readable, "base64": lambda content: base64.b64encode(content).decode()}
    page = jinja.get_template("page.html.jinja").render(
        rankings=rankings(results),
        verdicts=verdicts(results),
        has_raw=results.is_raw.any(),
        explanation=f"{RANKING_CAPTION} {RULE}",
        citations=(shipped_workflow() / "citations.bib").read_text(),
        note=results.note,
        legend=" ".join([*table_key(results), results.legend]).strip(),
        diagnostics=listing(diagnostics.CAPTION, diagnostics.diagnostics_table(results)),
        sections={heading: items for heading, items in sections.items() if items},
        **words,
    )
    return page + "\n"
