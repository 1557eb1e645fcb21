"""Building any table by its name."""

from pathlib import Path

from atari_pb.analysis.beside_paper import beside_paper, beside_paper_table
from atari_pb.analysis.collect import collect, stored
from atari_pb.analysis.results import Results
from atari_pb.analysis.tables import normalisers, provenance, reproduction, scores
from atari_pb.analysis.tables.table import Table, frame_csv
from atari_pb.files import write_text
from atari_pb.study.outputs import PER_GAME_TABLES, SCORE_TABLES
from atari_pb.study.reports import Reports


def write_scores(results: Results, folder: Path) -> None:
    write_text(folder / "scores.csv", frame_csv(results.scores))
    write_text(folder / "summary.csv", frame_csv(results.summary.assign(note=results.note)))


def score_table(name: str, results: Results) -> Table:
    """`results` hold the table's cells alone."""
    if name in PER_GAME_TABLES:
        return scores.per_game(results, PER_GAME_TABLES[name].variants or ())
    if name == "beside_paper":
        return beside_paper_table(beside_paper(results))
    return {"correlation": scores.correlation, "cut_off": scores.cut_off}[name](results)


def study_table(name: str, reports: Reports) -> Table:
    if name not in SCORE_TABLES:
        return getattr(provenance, name)(reports)
    study = reports.study
    results = collect(study, reports.runs(SCORE_TABLES[name]))
    if name in ("reproduction", "observations"):
        by_teacher = any(source == "teacher" for *_, source in results.normalisers.values())
        return getattr(reproduction, name)(results, comparable=study.settings.scale == "paper" and not by_teacher)
    if name in ("normalisers", "robust_summary"):
        records = {(task.distribution, task.game): stored(job) for task, job in study.held_actions.items()}
        return getattr(normalisers, name)(results, {key: record["score"] for key, record in records.items() if record})
    return score_table(name, results)
