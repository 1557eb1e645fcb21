"""Write one part of a study's report."""

from atari_pb.config.active_settings import settings_in
from atari_pb.report.output import PAGE
from atari_pb.report.reports import Reports
from atari_pb.report.writer import Writer
from atari_pb.scripts.job import Invocation
from atari_pb.study.study import STUDIES


def main(job: Invocation) -> None:
    reports, part = Reports(STUDIES[job.extras.study](settings_in(job.settings))), job.output.as_posix()
    if part == PAGE:
        Writer(reports).write_page(reports.parts, job.extras.warnings)
    else:
        Writer(reports).write(part)
