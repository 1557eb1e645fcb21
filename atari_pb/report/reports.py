"""The report of one study: the figures and tables that it can fill, and the jobs that each needs."""

from functools import cache

from atari_pb.errors import UserError, unknown_name
from atari_pb.report.contents import outputs_of
from atari_pb.report.output import PAGE, SCORES, Output
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study, report_folder


class Reports:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.folder = report_folder(study.settings, study.name)
        self.needs = cache(self._needs)
        self.outputs = {
            output.part: output
            for output in outputs_of(study.name, study.arms)
            if (output.runs is None or output.runs.of(study.by_cell)) and output.when(study)
        }
        self.parts = [SCORES, *(part for part, output in self.outputs.items() if output.section)]
        """The parts that the study's target makes, excluding the page."""

    def output(self, part: str) -> Output:
        if part not in self.outputs:
            folder, _, name = part.partition("/")
            kind, known = folder[:-1], [each.name for each in self.outputs.values() if each.folder == folder]
            raise UserError(
                f"These settings have no runs for it, or there is no such {kind}. {unknown_name(kind, name, known)}"
            )
        return self.outputs[part]

    def _needs(self, part: str) -> list[Job]:
        if part in (SCORES, PAGE):
            return self.study.everything
        output = self.output(part)
        scored = self.study.jobs_for(output.runs.runs_in(self.study)) if output.runs else []
        return list(dict.fromkeys([*scored, *output.jobs(self.study)]))
