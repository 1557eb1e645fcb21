"""The report of one study: the figures and tables that it can fill, and the jobs that each needs."""

from functools import cache, cached_property
from pathlib import Path

from atari_pb.errors import UserError, unknown_name
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.jobs import SampleSpec
from atari_pb.study.arm import Run
from atari_pb.study.contents import outputs_of
from atari_pb.study.jobs import Job, names_digest, side_path, unfinished
from atari_pb.study.methods import Method
from atari_pb.study.outputs import EVERYTHING, PAGE, SCORES, Cell, Figure, Output, Selection, Table
from atari_pb.study.study import Study, report_folder

_REPRESENTATIVES = ("random", "curl", "atc", "bc", "cql_d")


class Reports:
    def __init__(self, study: Study) -> None:
        self.study: Study = study
        self.folder = report_folder(study.site.results, study.name)
        self.needs = cache(self._needs)
        self._by_cell: dict[Cell, list[Run]] = {}
        for run in study.runs:
            self._by_cell.setdefault(run.cell, []).append(run)
        self.outputs = {
            output.part: output
            for output in outputs_of(study.name, study.arms)
            if (output.runs is None or output.runs.of(self._by_cell)) and output.when(self)
        }
        self.parts = [SCORES, *(part for part, output in self.outputs.items() if output.section)]
        """Those that the study's target makes, the page aside."""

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
            return self.study.jobs_for(self.runs(EVERYTHING))
        output = self.output(part)
        scored = self.study.jobs_for(self.runs(output.runs)) if output.runs else []
        return list(dict.fromkeys([*scored, *output.jobs(self)]))

    @property
    def everything(self) -> list[Job]:
        return self.needs(SCORES)

    @property
    def figures(self) -> dict[str, list[Job]]:
        return self._needs_by_name(Figure)

    @property
    def tables(self) -> dict[str, list[Job]]:
        return self._needs_by_name(Table)

    def _needs_by_name(self, kind: type[Output]) -> dict[str, list[Job]]:
        outputs = (output for output in self.outputs.values() if output.section and isinstance(output, kind))
        return {output.name: self.needs(output.part) for output in outputs}

    def path(self, name: str) -> Path:
        return self.study.site.results / name

    def slices_left(self) -> list[Job]:
        """Those that the encoders and runs still to be made will need."""
        return [job for job in unfinished(self.everything) if job.path.suffix == ".slice"]

    def runs(self, selection: Selection) -> list[Run]:
        return [run for cell in selection.of(self._by_cell) for run in self._by_cell[cell]]

    @cached_property
    def costs(self) -> dict[Job, Path]:
        """Every job behind the scores, and where the time of its attempts is noted."""
        jobs, site = unfinished(self.everything, lambda job: False), self.study.site
        return {job: Path(f"{side_path(site, job.path, 'costs')}.jsonl") for job in jobs}

    @cached_property
    def encoders(self) -> list[tuple[str, Method, int, Job]]:
        """Each encoder that is fine-tuned, once: its variant, first method, seed and job."""
        found: dict[Job, tuple[str, Method, int, Job]] = {}
        for run in self.study.runs:
            found.setdefault(run.encoder, (run.variant, run.method, run.pretrain_seed, run.encoder))
        return list(found.values())

    def pretrained(self) -> list[Job]:
        return [job for *_, job in self.encoders if job.rule == "pretrain"]

    def frozen_encoders(self) -> list[tuple[Method, Job]]:
        main = self.study.main
        return [
            (method, main.encoder(method, main.settings.pretrain.seeds[0])) for method in main.methods if method.frozen
        ]

    def eigencam_encoders(self, only_few: bool) -> list[tuple[Method, Job]]:
        """The few are one method of each data type, and any of the user's own."""
        encoders = self.frozen_encoders()
        few = [(method, job) for method, job in encoders if method.name in _REPRESENTATIVES or method.is_own]
        return (few or encoders) if only_few else encoders

    @cached_property
    def samples(self) -> dict[str, Job]:
        """For each game whose data is used, the job that keeps a few frames of its first and last slice."""
        study = self.study
        slices: dict[str, list[Job]] = {}
        pretraining = study.main.pretraining
        for dataset, method in {
            pretraining.dataset(each): each for each in study.main.methods if each.objective
        }.items():
            for job in pretraining.slices(method):
                slices.setdefault(job.path.parent.name + f" ({dataset})" * bool(dataset), []).append(job)
        if any(SCENARIOS[name].needs_demonstrations for name in study.settings.scenarios):
            for task in study.scored_tasks:
                slices.setdefault(task.name, list(study.main.demonstrations(task)))
        samples = {}
        for name, jobs in slices.items():
            shown = tuple(dict.fromkeys([jobs[0], jobs[-1]]))
            spec = SampleSpec(slices=names_digest(shown))
            path = self.path("samples") / f"{jobs[0].path.parent.name}-{spec.suffix()}.png"
            samples[name] = study.jobs.add(Job("sample_frames", path, spec, {"slices": shown}))
        return samples

    @cached_property
    def probes(self) -> list[tuple[Method, Job]]:
        """One job per frozen encoder, over the demonstrations of every game to fine-tune on."""
        main = self.study.main
        slices = tuple(job for task in self.study.tasks for job in main.demonstrations(task))
        return [(method, main.probe(method, encoder, slices)) for method, encoder in self.frozen_encoders()]
