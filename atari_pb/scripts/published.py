"""Redraw the figures and tables from the paper's printed numbers."""

from atari_pb.report.contents import PUBLISHED
from atari_pb.report.published import published_results
from atari_pb.report.report_data import draw, save, write_scores
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    results = published_results()
    write_scores(results, job.output)
    for output in PUBLISHED:
        assert output.runs, "only scores are printed"
        save(output, draw(output, results.select(output.runs)), job.output)
