"""Writing the parts of a study's report, each with its receipt."""

import multiprocessing
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.progress import log
from atari_pb.report.collect import collect
from atari_pb.report.findings import ranking_text
from atari_pb.report.output import MAIN, PAGE, RANKING, SCORES, FigureOutput, TableOutput
from atari_pb.report.receipts import Receipts, read_receipt
from atari_pb.report.report_data import ReportData, draw, save, write_scores
from atari_pb.report.reports import Reports
from atari_pb.report.results import Results
from atari_pb.report.stored import Stored
from atari_pb.report.warnings import study_warnings
from atari_pb.statistics.aggregates import rliable_aggregates
from atari_pb.study.study import report_folder


class Writer:
    """Writes a report's parts. A `partial` report goes into the folder `partial`, and may lack runs."""

    def __init__(self, reports: Reports, partial: bool = False) -> None:
        self._reports, self._partial, self._stored = reports, partial, Stored()
        self.folder: Path = reports.folder / "partial" if partial else reports.folder
        self.receipts = Receipts(reports, self.folder)
        self._source = cache(lambda selection: ReportData(reports.study, selection, self._stored))
        self._table = cache(self._draw)

    @cached_property
    def results(self) -> Results:
        study = self._reports.study
        return replace(collect(study, study.runs, self._stored), point_estimates=rliable_aggregates)

    @cached_property
    def _study_warnings(self) -> list[str]:
        return study_warnings(self._reports.study, self._stored)

    def _draw(self, part: str) -> tuple[Any, list[str]]:
        output = self._reports.outputs[part]
        source = self._source(output.runs)
        source.warnings = []
        return draw(output, source), source.warnings

    def write(self, part: str) -> None:
        """Write one part, which is a figure, a table or the scores, and its receipt."""
        if not self._partial and (absent := [job for job in self._reports.needs(part) if not job.path.exists()]):
            raise UserError(
                f"{absent[0].path} is missing, or a file of yours has changed since the workflow started. "
                "Start the workflow again."
            )
        self.receipts.inputs(part)  # hashed first, so that a file that changes meanwhile outdates the part
        warnings: list[str] = []
        if part == SCORES:
            write_scores(self.results, self.folder)
            self._write_ranking()
        else:
            output = self._reports.outputs[part]
            drawn, warnings = self._table(part) if isinstance(output, TableOutput) else self._draw(part)
            save(output, drawn, self.folder)
        if part == SCORES or self._reports.outputs[part].section == MAIN:
            warnings = [*warnings, *self._study_warnings]
        self.receipts.write(part, warnings)

    def _write_ranking(self) -> None:
        if self.folder == report_folder(self._reports.study.settings):
            write_text(self.folder / RANKING, ranking_text(self.results))

    def _update(self, parts: Iterable[str]) -> None:
        for part in parts:
            if not self.receipts.is_current(part):
                log(f"making {part}")
                self.write(part)

    @contextmanager
    def _updating_meanwhile(self, parts: Sequence[str]) -> Iterator[None]:
        """Update parts in a child process. A failed part has no receipt, so it is retried here and raises its error."""

        def attempt() -> None:
            os.environ["OMP_NUM_THREADS"] = "1"  # the other cores are busy
            with suppress(Exception, KeyboardInterrupt):
                self._update(parts)

        process = multiprocessing.get_context("fork").Process(target=attempt, daemon=True)
        process.start()
        try:
            yield
        except BaseException:
            process.terminate()
            raise
        finally:
            process.join()
        self._update(parts)

    def write_page(self, parts: Sequence[str], warnings: Sequence[str] = ()) -> None:
        """Write the page, and any of its `parts` that are outdated."""
        from atari_pb.report.page import write_page

        outputs = [self._reports.outputs[part] for part in parts if part != SCORES]
        of_frames = [output.part for output in outputs if isinstance(output, FigureOutput) and not output.runs]
        of_scores = [output.part for output in outputs if isinstance(output, FigureOutput) and output.runs]
        with self._updating_meanwhile(of_frames):
            _ = self.receipts.inputs(SCORES), self.results  # read once, for both processes that draw scores
            with self._updating_meanwhile(of_scores[::2]):
                self._update(part for part in parts if part not in (*of_frames, *of_scores[::2]))
        receipts = filter(None, (read_receipt(self.folder, part) for part in parts))
        warnings = list(dict.fromkeys([*warnings, *(warning for receipt in receipts for warning in receipt.warnings)]))
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        tables = {output.part: self._table(output.part)[0] for output in outputs if isinstance(output, TableOutput)}
        write_page(self._reports.study, self.results, self.folder, outputs, tables, warnings, self._stored)
        self._write_ranking()
        self.receipts.write(PAGE)
