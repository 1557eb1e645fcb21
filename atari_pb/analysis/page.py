"""`report.html`: one page with everything in it, which needs no other file."""

import base64
import csv
from collections.abc import Iterable
from html import escape
from pathlib import Path

from atari_pb.analysis.captions import caption
from atari_pb.analysis.clip import clip
from atari_pb.analysis.collect import collect
from atari_pb.analysis.results import Results
from atari_pb.analysis.tables.normalisers import reasons
from atari_pb.analysis.tables.table import NOTE, readable
from atari_pb.files import package_versions, write_text
from atari_pb.study.outputs import PER_GAME_TABLES
from atari_pb.study.reports import Reports

_STYLE = Path(__file__).with_suffix(".css").read_text()
_OPEN_UP_TO = 12


def _image(content: bytes, kind: str, text: str, style: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    picture = f'<img class="{style}" alt="{escape(text)}" src="{source}">'
    return f"<figure><figcaption>{escape(text)}</figcaption>{picture}</figure>"


def _cell(text: str) -> str:
    try:
        return (
            f'<td class="number">{readable(float(text))}</td>'
            if len(text) < 16 or "." in text
            else f"<td>{escape(text)}</td>"
        )
    except (ValueError, OverflowError):
        return f"<td>{escape(text.removeprefix(chr(39)))}</td>"


def _table(path: Path, text: str) -> str:
    with path.open(newline="", encoding="utf-8") as file:
        head, *rows = csv.reader(file)
    note = rows.pop()[0].removeprefix(NOTE) if rows and rows[-1][0].startswith(NOTE) else ""
    shown = [n for n, name in enumerate(head) if name != "note" and (not rows or any(row[n] for row in rows))]
    header = "".join(f"<th>{escape(head[n].removeprefix(chr(39)))}</th>" for n in shown)
    body = "".join(f"<tr>{''.join(_cell(row[n]) for n in shown)}</tr>" for row in rows)
    return (
        f"<details{' open' * (len(rows) <= _OPEN_UP_TO)}><summary>{escape(text)}</summary>"
        f'<div class="scroll"><table><tr>{header}</tr>{body}</table></div><p class="note">{escape(note)}</p></details>'
    )


def _overview(reports: Reports, results: Results) -> str:
    study, settings = reports.study, reports.study.settings
    facts = {
        "Data and protocol": results.note,
        "Methods": ", ".join(results.methods[name].label for name in results.method_names()),
        "Pre-trained on": ", ".join(study.main.pretrain_games),
        "Fine-tuned on": ", ".join(task.name for task in study.scored_tasks),
        "Runs": f"{len(study.runs):,}: scenarios {', '.join(settings.scenarios)}; seeds {list(settings.seeds)}; "
        f"{settings.play.episodes} episodes each, of at most {settings.emulator.max_steps:,} steps",
        "Software": ", ".join(f"{name} {version}" for name, version in package_versions().items()),
    }
    warnings = []
    if missing := int(results.scores["normalized"].isna().sum()):
        warnings.append(f"This report is partial: {missing:,} of {len(study.runs):,} runs have no score yet.")
    if settings.scale in ("test", "demo"):
        warnings.append(f"The {settings.scale} scale shows that the pipeline works. Its rankings are no evidence.")
    return "".join(f'<p class="warning">{escape(text)}</p>' for text in warnings) + (
        "<dl>" + "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts.items()) + "</dl>"
    )


def _best_agent(reports: Reports, results: Results) -> list[str]:
    scores = results.scores.dropna(subset="normalized")
    if scores.empty:
        return []
    games = zip(scores["distribution"], scores["game"], strict=True)
    sound = [not reasons(game, *results.normalisers[distribution, game]) for distribution, game in games]
    best = scores.assign(sound=sound).sort_values(["sound", "normalized"], ascending=False, kind="stable").iloc[0]
    run = f"{results.methods[str(best['method'])].label}, {best['scenario']}, {best['game']}"
    text = f"One of the best runs (normalised score {best['normalized']:.2f}), in its first episode: {run}."
    return [_image(clip(reports.path(str(best["file"])), reports.study.site.roms), "gif", text, "clip")]


def write_page(reports: Reports, folder: Path, figures: Iterable[str], tables: Iterable[str]) -> None:
    """Of the `figures` and `tables` that lie in `folder`."""
    results, figures, tables = collect(reports.study, reports.study.runs), list(figures), ["summary", *tables]

    def drawn(*names: str) -> list[str]:
        paths = {name: folder / "figures" / f"{name}.png" for name in names if name in figures}
        return [_image(path.read_bytes(), "png", caption(name)) for name, path in paths.items()]

    def listed(*names: str) -> list[str]:
        return [_table(folder / "tables" / f"{name}.csv", caption(name)) for name in names if name in tables]

    published = folder / "published" / "figures" / "fig4.png"
    redrawn = (
        [_image(published.read_bytes(), "png", "The paper's Figure 4, from its printed numbers.")]
        if published.exists()
        else []
    )
    own_variants = [name for name in figures if name.startswith("variant_")]
    sections = {
        "What was run": [_overview(reports, results)],
        "Main results": drawn("fig4", "fig2") + listed("summary", "correlation") + _best_agent(reports, results),
        "Beside the paper": redrawn + drawn("beside_paper") + listed("beside_paper", "observations", "reproduction"),
        "Ablations": drawn("fig6", "fig7", "fig8", *own_variants, "fig9", "fig10"),
        "What encoders see": drawn("fig5", "fig11", "fig12") + listed("pretraining"),
        "Beyond the IQM": drawn("profiles", "improvement", "curves")
        + listed("normalisers", "robust_summary", "cut_off"),
        "Scores by game": listed(*PER_GAME_TABLES),
        "Data and settings": drawn("contact_sheet") + listed("data", "departures", "hyperparameters", "compute"),
    }
    filled = list(enumerate((title, parts) for title, parts in sections.items() if parts))
    links = " ".join(f'<a href="#s{number}">{title}</a>' for number, (title, _) in filled)
    body = "\n".join(f'<h2 id="s{number}">{title}</h2>\n' + "\n".join(parts) for number, (title, parts) in filled)
    title = escape(f"Atari-PB at {reports.study.settings.scale} scale")
    write_text(
        folder / "report.html",
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{_STYLE}</style></head>\n'
        f"<body><h1>{title}</h1><nav>{links}</nav>\n{body}\n</body></html>\n",
    )
