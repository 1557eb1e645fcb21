"""A study on a suite without a public data set. The study's own agents record its pre-training data."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from atari_pb.config.atc_sections import SuiteStudy
from atari_pb.config.departures import PAPER_PROTOCOL
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.specs.jobs import Checkpoint
from atari_pb.specs.validation import leaves
from atari_pb.study.arm import Run
from atari_pb.study.atc.comparisons import Comparisons, study_settings
from atari_pb.study.data_jobs import DataJobs, Task
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study

_UNUSED = ("emulator.roms", "pretrain.runs", "pretrain.checkpoints", "pretrain.checks", "pretrain.held_out")
_BY_METHOD = ("pretrain.epochs", "pretrain.stop_epoch", "pretrain.batch_size")


class RecordedData(DataJobs):
    """Data recorded by the study's agents, with the scenario's name as origin. A method may use `datasets` instead."""

    recorder: Callable[[Task, int], Job]

    def origin(self, task: Task, chosen: str | None = None) -> str:
        return chosen if chosen in self._settings.datasets else self._settings.scenarios[0]

    def slices(
        self,
        task: Task,
        runs: tuple[int, ...],
        checkpoints: tuple[Checkpoint, ...],
        rows: int,
        chosen: str | None = None,
    ) -> tuple[Job, ...]:
        if chosen in self._settings.datasets:
            return super().slices(task, runs, checkpoints, rows, chosen)
        return (self.recorder(task, rows),)


def section_of(settings: Settings, name: str) -> Any:
    if (section := getattr(settings, name)) is None:
        raise UserError(f"config.yaml has no section {name}. `atari-pb init --upgrade .` adds it.")
    return section


def protocol_of(settings: Settings, name: str) -> dict[str, Any]:
    """Return the settings that affect the study's scores. Its overrides must already be applied."""
    values = settings.model_dump(mode="json")
    sections = ("seeds", "emulator", "model", "augmentation", "pretrain", *settings.scenarios, "play")
    methods = {entry: values["method_settings"].get(entry) for entry in settings.methods}
    own = {key: value for key, value in values[name].items() if key != "overrides"}
    flat = leaves({section: values[section] for section in sections} | {"method_settings": methods, name: own})
    return {key: value for key, value in flat.items() if not key.startswith((*_UNUSED, *_BY_METHOD))}


def suite_study(
    settings: Settings,
    name: str,
    scenario: str,
    tasks: Sequence[str],
    methods: Iterable[str | None],
    compare: Callable[[Comparisons, Any], None],
) -> Study:
    """Plan a study. `name` is both its Snakemake target and its config section.

    `compare` is called with that section, and adds the study's runs.
    """
    if not tasks:
        raise UserError(f"{name} has no tasks, so there is nothing to score.")
    settings = study_settings(settings, name, scenario, tasks, methods)
    section: SuiteStudy = getattr(settings, name)

    def runs(study: Study) -> list[Run]:
        comparisons = Comparisons(study, lambda settings, _: getattr(settings, name).updates, section.exceptions)
        assert isinstance(study.data, RecordedData)
        study.data.recorder = comparisons.recorder
        compare(comparisons, section)
        return comparisons.runs()

    paper = json.loads(PAPER_PROTOCOL.read_text()).get(name, {})
    theirs = {key.split(".")[1] for key in paper if key.startswith("method_settings.")}
    departures = {
        key: (paper.get(key), value)
        for key, value in protocol_of(settings, name).items()
        if paper.get(key) != value and (not key.startswith("method_settings.") or key.split(".")[1] in theirs)
    }
    return Study(settings, name, runs, departures, RecordedData)
