"""Write one figure of the ATC study, or with no name its tables."""

import sys
from pathlib import Path

from atari_pb.errors import exit_on_user_error
from atari_pb.study.active_settings import settings_from_json
from atari_pb.study.atc_study import AtcStudy


def write(study: AtcStudy, figure: str | None = None) -> None:
    folder = study.site.results / "atc"
    if figure is None:
        from atari_pb.analysis.atc_report import atc_results
        from atari_pb.analysis.make_tables import write_scores

        write_scores(atc_results(study), folder / "tables")
    else:
        from atari_pb.analysis.atc_report import atc_figure
        from atari_pb.analysis.figures.style import save

        save(atc_figure(figure, study), folder / "figures" / figure)


if __name__ == "__main__":
    with exit_on_user_error():
        write(AtcStudy(settings_from_json(Path(sys.argv[1]).read_text())), *sys.argv[2:])
