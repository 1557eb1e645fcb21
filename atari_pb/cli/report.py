"""`atari-pb report`: write a partial report of the runs that have finished."""

from argparse import Namespace

from atari_pb.cli.config_flags import started_settings
from atari_pb.report.output import PAGE, FigureOutput
from atari_pb.report.receipts import claim, parts_in
from atari_pb.report.reports import Reports
from atari_pb.report.writer import Writer
from atari_pb.study.study import Study


def main(options: Namespace) -> None:
    settings, warnings = started_settings(options)
    reports = Reports(Study(settings))
    writer = Writer(reports, partial=True)
    # Figures of scores can show missing runs. Figures of frames need all their files.
    waiting = {
        part: output.name
        for part, output in reports.outputs.items()
        if isinstance(output, FigureOutput)
        and not output.runs
        and not all(job.path.exists() for job in reports.needs(part))
    }
    parts = [part for part in reports.parts if part not in waiting]
    with claim(writer.folder):
        present = parts_in(writer.folder, reports.study.name, settings.variants)
        for path in writer.receipts.outdated(present, [*parts, PAGE]):
            path.unlink(missing_ok=True)
        writer.write_page(parts, warnings)
    scores, page = writer.results.scores["normalized"], writer.folder / "report.html"
    print(f"{scores.notna().sum():,} of {len(scores):,} runs at scale {settings.scale} have a score: {page}")
    if waiting:
        print(f"Not drawn, because files are missing: {', '.join(waiting.values())}")
