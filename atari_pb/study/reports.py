"""The report's files for one study: where each goes, and the jobs that it needs."""

from functools import cached_property
from pathlib import Path

from atari_pb.catalogue.methods import PAPER_SCENARIOS
from atari_pb.specs.jobs import ProbeSpec, SampleSpec
from atari_pb.specs.site import Extras
from atari_pb.study.arm import Run
from atari_pb.study.jobs import Job, names_digest, unfinished
from atari_pb.study.methods import Method
from atari_pb.study.outputs import (
    EIGENCAM_FIGURES,
    EVERYTHING,
    REPRESENTATIVES,
    SCORE_FIGURES,
    SCORE_TABLES,
    Selection,
    variant_figures,
)
from atari_pb.study.study import Study


class Reports:
    """`figures` and `tables` map each name that this study can fill to the jobs that it needs."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._by_cell: dict[tuple[str, str, str, str], list[Run]] = {}
        for run in study.runs:
            self._by_cell.setdefault(run.cell, []).append(run)
        self.figure_selections = SCORE_FIGURES | variant_figures(study.arms)
        if any(study.normalisers[task].source == "paper" for task in study.tasks):
            self.figure_selections |= {"beside_paper": SCORE_TABLES["beside_paper"]}

        self.figures = {
            name: jobs for name, selection in self.figure_selections.items() if (jobs := self._jobs(selection))
        }
        for name in EIGENCAM_FIGURES:
            if encoders := self.eigencam_encoders(name):
                self.figures[name] = [job for _, job in encoders]
        if self.samples:
            self.figures["contact_sheet"] = list(self.samples.values())

        self.tables = {name: jobs for name, selection in SCORE_TABLES.items() if (jobs := self._jobs(selection))}
        if "beside_paper" not in self.figures:
            self.tables.pop("beside_paper", None)
        if not set(PAPER_SCENARIOS) <= set(study.settings.scenarios):
            self.tables.pop("correlation", None)
        for name in ("normalisers", "robust_summary"):
            self.tables[name] = self.tables[name] + list(study.held_actions.values())
        self.everything = self._jobs(EVERYTHING)
        trained = [job for _, _, _, job in self.encoders if job.rule == "pretrain"]
        if trained:
            self.tables["pretraining"] = trained
        self.tables |= {
            "data": self.everything + trained,
            "compute": self.everything,
            "hyperparameters": [],
            "departures": [],
        }

    def path(self, name: str) -> Path:
        return self.study.site.results / name

    def slices_left(self) -> list[Job]:
        """Those that the encoders and runs still to be made will need."""
        return [job for job in unfinished(self.everything) if job.path.suffix == ".slice"]

    def runs(self, selection: Selection) -> list[Run]:
        return [run for cell in selection.of(self._by_cell) for run in self._by_cell[cell]]

    def _jobs(self, selection: Selection) -> list[Job]:
        return self.study.jobs_for(self.runs(selection))

    @cached_property
    def encoders(self) -> list[tuple[str, Method, int, Job]]:
        """Each encoder that is fine-tuned, once: its variant, first method, seed and job."""
        found: dict[Job, tuple[str, Method, int, Job]] = {}
        for run in self.study.runs:
            job = run.job.inputs["encoder"][0]
            found.setdefault(job, (run.variant, run.method, run.pretrain_seed, job))
        return list(found.values())

    def frozen_encoders(self) -> list[tuple[Method, Job]]:
        main = self.study.main
        return [
            (method, main.encoder(method, main.settings.pretrain.seeds[0])) for method in main.methods if method.frozen
        ]

    def eigencam_encoders(self, figure: str) -> list[tuple[Method, Job]]:
        """Figure 5 shows one method of each data type, and any of the user's own."""
        encoders = self.frozen_encoders()
        few = [(method, job) for method, job in encoders if method.name in REPRESENTATIVES or method.is_own]
        return (few or encoders) if figure == "fig5" else encoders

    @cached_property
    def samples(self) -> dict[str, Job]:
        """For each game whose data is used, the job that keeps a few frames of its first and last slice."""
        study = self.study
        slices: dict[str, list[Job]] = {}
        if any(method.objective for method in study.main.methods):
            for job in study.main.pretrain_slices():
                slices.setdefault(job.path.parent.name, []).append(job)
        if "offline_bc" in study.settings.scenarios:
            for task in study.scored_tasks:
                slices.setdefault(task.name, list(study.main.demonstrations(task)))
        samples = {}
        for name, jobs in slices.items():
            shown = tuple(dict.fromkeys([jobs[0], jobs[-1]]))
            spec = SampleSpec(slices=names_digest(shown))
            path = self.path("samples") / f"{name}-{spec.suffix()}.png"
            samples[name] = study.jobs.add(Job("sample_frames", path, spec, {"slices": shown}))
        return samples

    @cached_property
    def probes(self) -> list[tuple[Method, Job]]:
        """One job per frozen encoder, over the demonstrations of every game to fine-tune on."""
        study, probes = self.study, []
        slices = tuple(job for task in study.tasks for job in study.main.demonstrations(task))
        for method, encoder in self.frozen_encoders():
            spec = ProbeSpec(encoder=encoder.name, data=names_digest(slices), rows=study.settings.report.probe_rows)
            path = self.path("probes") / f"{method.stem}-{spec.suffix()}.json"
            extras = Extras(file=method.file if method.foreign else None)
            job = study.jobs.add(Job("probe", path, spec, {"encoder": (encoder,), "slices": slices}, extras))
            probes.append((method, job))
        return probes
