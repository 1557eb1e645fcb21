"""The interface for rules/report.smk: which parts of a report are outdated, their inputs and their commands."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

from atari_pb.errors import UserError
from atari_pb.report.contents import PUBLISHED
from atari_pb.report.output import PAGE, SCORES, files_of
from atari_pb.report.receipts import Receipts, claim, parts_in, read_receipt, removable
from atari_pb.scheduling.planner import Planner
from atari_pb.study.jobs import Job
from atari_pb.study.study import BENCHMARK, STUDIES, report_folder

_NEVER = 2**31 - 1


class Inputs(NamedTuple):
    settings: Sequence[str] = ()
    jobs: Sequence[str] = ()
    parts: Sequence[str] = ()
    """The page's figures and tables that separate jobs will make."""
    current: Sequence[str] = ()
    """The files of an up-to-date page, so that Snakemake's own report lists them."""


def rule_name(study: str, part: str) -> str:
    kind = {SCORES: "scores", PAGE: "report"}.get(part) or part.partition("/")[0].removesuffix("s")
    return kind if study == BENCHMARK else f"{study}_{kind}"


class ReportJobs:
    """Make Snakemake rebuild report parts by their receipts (hashes of their inputs), instead of by file times.

    An up-to-date part has no inputs. An outdated part depends on its unfinished jobs and on `settings.json`,
    which is then always rewritten.
    """

    def __init__(self, planner: Planner) -> None:
        self._planner, self._active = planner, planner.active
        self._receipts = cache(lambda study: Receipts(planner.reports_of(study)))
        self._finished, self._current = cache(planner.finished), cache(self._is_current)
        self.inputs = cache(self._inputs)
        self._marker: IO[bytes] | None = None
        self._held = ExitStack()
        self._warnings = planner.active.warnings()
        self.ranks: set[str] = set()
        """Those of the benchmark's `SCORES` and `PAGE` parts that this workflow makes. Both write the ranking."""

    def folder(self, study: str = BENCHMARK) -> Path:
        return report_folder(self._planner.settings, study)

    def files(self, study: str, parts: Iterable[str] | None = None) -> list[str]:
        """The files of these parts, by default of every part that the study's target makes."""
        parts = self._planner.reports_of(study).parts if parts is None else parts
        return [str(self.folder(study) / name) for part in parts for name in files_of(part)]

    @property
    def published(self) -> list[str]:
        parts = [SCORES, *(output.part for output in PUBLISHED)]
        return [str(self.folder() / "published" / name) for part in parts for name in files_of(part)]

    def _forced(self, study: str, part: str) -> bool:
        return any(name in self._planner.forced for name in ("all", rule_name(study, part), *self.files(study, [part])))

    def _left(self, study: str, part: str) -> list[Job]:
        return [job for job in self._planner.reports_of(study).needs(part) if not self._finished(job)]

    def _is_current(self, study: str, part: str) -> bool:
        planner = self._planner
        if planner.remote or self._forced(study, part) or not self._receipts(study).is_current(part):
            return False
        if planner.forced and any(job.path.exists() for job in self._left(study, part)):
            return False
        return part != PAGE or (
            self._active.is_stored()
            and not self._published_left()
            and all(self._current(study, each) for each in planner.reports.parts)
        )

    def _published_left(self) -> list[str]:
        forced = any(name in self._planner.forced for name in ("all", "published", *self.published))
        return [name for name in self.published if forced or not Path(name).exists()]

    def _inputs(self, study: str, part: str) -> Inputs:
        if self._current(study, part):
            return Inputs(current=self.files(study) + self.published if part == PAGE else ())
        if study == BENCHMARK and part in (SCORES, PAGE):
            self.ranks.add(part)
        if part == PAGE:
            return self._page_inputs()
        return Inputs([str(self._active.path)], self._planner.outputs(self._left(study, part)))

    def _page_inputs(self) -> Inputs:
        """Return the page's inputs. While runs remain, each part is a separate job. Otherwise the page's job draws
        the parts itself: it plans the study and reads the runs once, which at the paper's size saves minutes."""
        stale = [part for part in self._planner.reports.parts if not self._current(BENCHMARK, part)]
        waiting = bool(self._left(BENCHMARK, SCORES))
        apart = [part for part in stale if waiting or self._forced(BENCHMARK, part)]
        jobs = dict.fromkeys(job for part in stale if part not in apart for job in self._left(BENCHMARK, part))
        parts = self.files(BENCHMARK, apart) + self._published_left()
        return Inputs([str(self._active.path)], self._planner.outputs(jobs), parts)

    def command(self, study: str, part: str) -> str:
        return self._planner.study_script("report", part, study=study, warnings=self._warnings if part == PAGE else ())

    # ---- settings.json

    def newer_than_anything(self) -> str:
        """Return a file with a far-future time. It is outside the results, where a dry run must write nothing."""
        if self._marker is None:
            self._marker = tempfile.NamedTemporaryFile(prefix="atari-pb-report-outdated-")  # noqa: SIM115
            os.utime(self._marker.name, (_NEVER, _NEVER))
        return self._marker.name

    def activation_command(self) -> str:
        return self._planner.study_script(
            "activate_settings", self._active.path, "--input", "outdated", *self._outdated()
        )

    def _outdated(self) -> list[Path]:
        started, same, paths = self._active.stored(), self._active.is_stored(), []
        variants = [*self._planner.settings.variants, *(started.settings.variants if started else ())]
        for study in STUDIES:
            if parts := parts_in(self.folder(study), study, variants):
                try:
                    wanted = [SCORES, PAGE, *self._planner.reports_of(study).outputs]
                    paths += self._receipts(study).outdated(parts, wanted, same)
                except UserError:  # these settings have no such study
                    paths += [path for part in parts for path in removable(self.folder(study), part)]
        return paths

    def claim(self) -> None:
        """Lock the report's folder until this process ends, if the workflow has any part to make."""
        if self._marker is not None:
            self._held.enter_context(claim(self.folder()))

    def warnings(self) -> list[str]:
        """Return the warnings that this workflow's report jobs stored in their receipts."""
        if self._marker is None:
            return []
        receipts = (read_receipt(self.folder(), part) for part in (SCORES, *self._planner.reports.outputs))
        return list(dict.fromkeys([*self._warnings, *(text for each in receipts if each for text in each.warnings)]))
