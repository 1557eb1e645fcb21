"""Write one part of a study's report: SETTINGS STUDY PART, and for the page any warnings that it should carry."""

import gc
import sys

from atari_pb.analysis.writer import Writer
from atari_pb.errors import exit_on_user_error
from atari_pb.study.active_settings import settings_from_json
from atari_pb.study.outputs import PAGE
from atari_pb.study.reports import Reports
from atari_pb.study.study import STUDIES


def main(settings: str, study: str, part: str, *warnings: str) -> None:
    reports = Reports(STUDIES[study](settings_from_json(settings)))
    if part == PAGE:
        Writer(reports).write_page(reports.parts, warnings)
    else:
        Writer(reports).write(part)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # planning and reading make many objects and no garbage
    with exit_on_user_error():
        main(*sys.argv[1:])
    gc.freeze()  # and the last collection would only delay the exit
