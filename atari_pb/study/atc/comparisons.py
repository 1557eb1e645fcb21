"""Shared parts of the three ATC studies: agents trained online, frozen encoders, and their learning curves."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from atari_pb.config.atc_sections import Special
from atari_pb.config.methods import Method
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.fields import Section
from atari_pb.specs.validation import leaves, merged, overridden
from atari_pb.study.arm import Arm, Run
from atari_pb.study.data_jobs import Task
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study

ONLINE = "online"
"""The variant whose methods are the arms."""
_MAY_SET = (
    "pretrain.",
    "method_settings.",
    "model.",
    "augmentation.",
    "emulator.preset",
    "emulator.max_steps",
    "play.",
)


def check_overrides(overrides: Mapping[str, Any], where: str, *own: str) -> None:
    if stray := [key for key in leaves(overrides) if not key.startswith((*_MAY_SET, *own))]:
        raise UserError(f"{where} cannot set {stray[0]}.")


def study_settings(
    settings: Settings, section: str, scenario: str, games: Sequence[str], methods: Iterable[str | None]
) -> Settings:
    """Return a study's settings: apply its section's overrides, and replace the main study's lists."""
    overrides, where = getattr(settings, section).overrides, f"{section}.overrides"
    check_overrides(overrides, where, f"{scenario}.")
    fixed: dict[str, object] = {
        "methods": ["random", *filter(None, methods)],
        "baselines": [],
        "scenarios": [scenario],
        "games": {"pretrain": games, "finetune": games},
        "limits": None,
        "ablations": [],
        "mode_change": {"games": []},
    }
    return overridden(settings, {**overrides, **fixed}, where)


class Comparisons:
    """Collect a study's runs, and record each figure's curves in `study.shown`."""

    def __init__(
        self, study: Study, updates: Callable[[Settings, Method], int], exceptions: Sequence[Special] = ()
    ) -> None:
        """`updates` returns a method's number of pre-training updates."""
        self._study, self._updates, self._exceptions = study, updates, exceptions
        (self._scenario,) = study.settings.scenarios
        self._arms: dict[str, Arm] = {}
        self._runs: dict[object, Run] = {}
        for special in exceptions:
            own = (f"{self._scenario}.", f"{study.name}.online.", f"{study.name}.updates")
            check_overrides(special.overrides, f"{study.name}.exceptions", *own)

    def runs(self) -> list[Run]:
        if not self._runs:
            raise UserError(f"The study {self._study.name} has no arms and no objectives, so there is nothing to run.")
        return list(self._runs.values())

    def _kept(self, runs: Iterable[Run]) -> list[Run]:
        return [self._runs.setdefault((run.cell, run.task, run.seed, run.pretrain_seed), run) for run in runs]

    def arm(self, variant: str, stage: str, task: Task, changes: Mapping[str, Any] | None = None) -> Arm:
        overrides: dict[str, Any] = {}
        for special in self._exceptions:
            if special.only in (None, stage) and task.game in (special.tasks or [task.game]):
                overrides = merged(overrides, special.overrides)
        overrides = merged(overrides, changes or {})
        if (key := f"{variant} {overrides}") not in self._arms:
            study = self._study
            settings = overridden(study.settings, overrides, f"{study.name}.exceptions")
            arm = self._arms[key] = Arm(variant, settings, study.data)
            arm.methods = [self._counted(each, settings) for each in arm.methods if not each.kept_from]
        return self._arms[key]

    def _counted(self, method: Method, settings: Settings) -> Method:
        """Set the method's pre-training length in updates, which the ATC studies use in place of epochs."""
        if not method.objective:
            return method
        training = method.training.model_copy(update={"epochs": 1.0, "stop_epoch": None})
        return replace(method, training=training, updates=self._updates(settings, method))

    def online(
        self, name: str, label: str, task: Task, frozen: bool, contrast: Callable[[Settings], Section | None]
    ) -> list[Run]:
        """Return an online arm's runs, each with its own initial weights. `frozen` detaches the policy's input."""
        arm = self.arm(ONLINE, "online", task)
        method = replace(arm.methods[0], name=name, label=label, stem=name, frozen=frozen)
        atc = contrast(arm.settings)
        own = {"contrast": atc, "augmentation": arm.settings.augmentation} if atc else {}
        runs = (arm.run(self._scenario, method, task, seed, seed, **own) for seed in arm.settings.seeds)
        return self._kept(replace(run, pretrain_seed=0) for run in runs)

    def frozen(
        self,
        variant: str,
        games: Sequence[str],
        entries: Sequence[str],
        task: Task,
        changes: Mapping[str, Any] | None = None,
        backbone: str | None = None,
    ) -> list[Run]:
        """Return the task's runs on encoders pre-trained on `games`. `backbone` overrides every method's own."""
        arm = self._study.arms[variant] = self.arm(
            variant, "frozen", task, merged(changes or {}, {"games": {"pretrain": list(games)}})
        )
        if backbone:
            model = {"backbone": backbone, "arguments": {}}
            arm.methods = [replace(each, model=each.model.model_copy(update=model)) for each in arm.methods]
        return self._kept(arm.runs((self._scenario,), tuple(entries), [task]))

    def shift_ablation(
        self, objectives: Sequence[str], chances: Sequence[float], task: Task, baseline: Sequence[Run]
    ) -> None:
        """Add ATC pre-trained with each shift probability, if ATC is among the study's objectives."""
        for chance in chances if "atc_residual" in map(str.lower, objectives) else ():
            changes = {"method_settings": {"atc_residual": {"shift_chance": chance}}}
            runs = self.frozen(f"shift_{chance:g}", [task.game], ["atc_residual"], task, changes)
            self.show("shift", runs, f"Shifted with chance {chance:g}", baseline)

    def recorder(self, task: Task, rows: int) -> Job:
        """The job in which a plain agent of the study's scenario records the task's data."""
        scenario, plain = SCENARIOS[self._scenario], self.arm("data", "data", task)
        section = scenario.recording(scenario.settings_in(plain.settings), rows)
        arm = self.arm("data", "data", task, {self._scenario: section.model_dump()})
        return arm.recording(self._scenario, replace(arm.methods[0], frozen=False), task, rows)

    def show(self, figure: str, runs: Sequence[Run], label: str | None = None, baseline: Sequence[Run] = ()) -> None:
        """Add runs to a figure, by default under their methods' labels, and if there are any, the baseline too."""
        if runs:
            shown = self._study.shown.setdefault(figure, {})
            shown |= {(run.method.label, run.job): run for run in baseline}
            several = len({run.method.name for run in runs}) > 1  # as in a sweep
            for run in runs:
                shown[f"{run.method.label}: {label}" if label and several else label or run.method.label, run.job] = run

    def show_attention(self, runs: Iterable[Run]) -> None:
        """Show the runs of the first seed in the figure of attention."""
        seed, pretrain_seed = self._study.settings.seeds[0], self._study.settings.pretrain.seeds[0]
        firsts = (run for run in runs if run.seed == seed)
        self.show("attention", [run for run in firsts if run.variant == ONLINE or run.pretrain_seed == pretrain_seed])
