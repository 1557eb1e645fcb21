"""`atari-pb plan`"""

from argparse import Namespace

from atari_pb.analysis.plan import describe
from atari_pb.cli.config_flags import settings_from
from atari_pb.study.reports import Reports
from atari_pb.study.study import Study


def main(options: Namespace) -> None:
    print(describe(Reports(Study(settings_from(options))), options.targets, timing=not options.no_timing))
