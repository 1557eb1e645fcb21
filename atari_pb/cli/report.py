"""`atari-pb report`"""

import gc
from argparse import Namespace
from pathlib import Path

from atari_pb.analysis.writer import Writer
from atari_pb.cli.config_flags import overrides_from, settings_from
from atari_pb.study.active_settings import ActiveSettings
from atari_pb.study.outputs import PAGE, Figure
from atari_pb.study.receipts import claim, parts_in
from atari_pb.study.reports import Reports
from atari_pb.study.settings import Settings
from atari_pb.study.study import Study


def _settings(options: Namespace) -> tuple[Settings, list[str]]:
    """With none but `paths` given, those that the workflow last started with. Also returns warnings."""
    settings = settings_from(options)
    if set(overrides_from(options)) - {"paths"}:
        return settings, []
    active = ActiveSettings(settings, settings.paths.results.expanduser())
    if (started := active.stored()) is None:
        return settings, active.warnings()
    folders = {Path.cwd(), started.folder or Path.cwd()}
    if len(folders) > 1 and all((folder / "Snakefile").exists() for folder in folders):
        return settings, [f"{active.path} is of the study in {started.folder}, so this report follows the config here."]
    return started.settings.model_copy(update={"paths": settings.paths}), []


def main(options: Namespace) -> None:
    gc.set_threshold(200_000)  # planning and reading make many objects and no garbage
    settings, warnings = _settings(options)
    reports = Reports(Study(settings))
    writer = Writer(reports, partial=True)
    # Figures of scores mark what is missing. Those of frames wait for all their files.
    waiting = {
        part: output.name
        for part, output in reports.outputs.items()
        if isinstance(output, Figure) and not output.runs and not all(job.path.exists() for job in reports.needs(part))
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
