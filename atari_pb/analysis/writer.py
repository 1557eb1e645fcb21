"""Writing the parts of a study's report, each with its receipt."""

import sys
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from atari_pb.analysis.collect import collect
from atari_pb.analysis.results import Results
from atari_pb.analysis.source import Source, draw, save, write_scores
from atari_pb.analysis.stored import Stored
from atari_pb.errors import UserError
from atari_pb.progress import log
from atari_pb.study.outputs import PAGE, SCORES, Table
from atari_pb.study.receipts import Receipts, read_receipt
from atari_pb.study.reports import Reports


class Writer:
    """A `partial` report goes into a folder of that name, and may lack runs."""

    def __init__(self, reports: Reports, partial: bool = False) -> None:
        self._reports, self._partial, self._stored = reports, partial, Stored()
        self.folder: Path = reports.folder / "partial" if partial else reports.folder
        self.receipts = Receipts(reports, self.folder)
        self._source = cache(lambda selection: Source(reports, selection, self._stored))
        self._table = cache(self._draw)

    @cached_property
    def results(self) -> Results:
        return collect(self._reports.study, self._reports.study.runs, self._stored)

    def _draw(self, part: str) -> tuple[Any, list[str]]:
        output = self._reports.outputs[part]
        source = self._source(output.runs)
        source.warnings = []
        return draw(output, source), source.warnings

    def write(self, part: str) -> None:
        """A figure, a table or the scores."""
        if not self._partial and (absent := [job for job in self._reports.needs(part) if not job.path.exists()]):
            raise UserError(
                f"{absent[0].path} is missing, or a file of yours has changed since the workflow started. "
                "Start the workflow again."
            )
        self.receipts.inputs(part)  # hashed first, so that a file that changes meanwhile outdates the part
        warnings: list[str] = []
        if part == SCORES:
            write_scores(self.results, self.folder)
        else:
            output = self._reports.outputs[part]
            drawn, warnings = self._table(part) if isinstance(output, Table) else self._draw(part)
            save(output, drawn, self.folder)
        self.receipts.write(part, warnings)

    def write_page(self, parts: Sequence[str], warnings: Sequence[str] = ()) -> None:
        """With those of its `parts` that are not current."""
        from atari_pb.analysis.page import write_page

        warnings = list(warnings)
        for part in parts:
            if not self.receipts.is_current(part):
                log(f"making {part}")
                self.write(part)
            warnings += receipt.warnings if (receipt := read_receipt(self.folder, part)) else []
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
        outputs = [self._reports.outputs[part] for part in parts if part != SCORES]
        tables = {output.part: self._table(output.part)[0] for output in outputs if isinstance(output, Table)}
        write_page(self._reports.study, self.results, self.folder, outputs, tables, warnings)
        self.receipts.write(PAGE)
