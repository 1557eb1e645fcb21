"""The settings of the ATC paper's studies beyond Atari."""

from typing import Annotated, Any

from atari_pb.catalogue.methods import CONTROL_ARMS, FIRST_PERSON_ARMS
from atari_pb.scenarios.ppo import Contrast
from atari_pb.scenarios.sac import SACContrast
from atari_pb.specs.fields import ByName, Count, Many, Maybe, Name, Section, Several, Share, one_of
from atari_pb.suites import SUITES, TASKS

ControlTasks = Several[Annotated[str, one_of("DMControl task", SUITES["control"].tasks)]]
Worlds = Several[Annotated[str, one_of("first-person task", SUITES["first_person"].tasks)]]


class Special(Section):
    """Overrides that apply to some tasks or one stage of a study."""

    tasks: Several[Annotated[str, one_of("task", [name for name in TASKS if name.islower()])]] = ()
    only: Maybe[Annotated[str, one_of("stage", ("online", "frozen", "data"))]] = None
    overrides: ByName[Any]


class SuiteStudy(Section):
    objectives: Several[Name]
    """The methods that each pre-train an encoder on one task, to be frozen for RL. User-supplied methods work too."""
    updates: Count
    """The number of pre-training updates for each encoder."""
    overrides: ByName[Any]
    """Overrides of the main settings, for this study only."""
    exceptions: Many[Special]
    """Further `overrides`, each limited to some `tasks`, or by `only` to one stage: `online`, `frozen` or `data`."""


class ControlStudy(SuiteStudy):
    tasks: ControlTasks
    """The tasks in which the agents in `arms` are trained online."""
    arms: Several[Annotated[str, one_of("arm", CONTROL_ARMS)]]
    """The agents that are trained online, from scratch."""
    frozen_tasks: ControlTasks
    """The tasks in which data is recorded, and encoders are pre-trained and frozen."""
    multi_task: Maybe[Name]
    """The objective that also pre-trains one encoder on all `frozen_tasks` together. Empty means none."""
    held_out_tasks: ControlTasks
    """The tasks, unseen in pre-training, in which the `multi_task` encoder is also evaluated."""
    shift_tasks: ControlTasks
    """The tasks in which kinds of random shift are compared, on the encoder of the first entry of `objectives`."""
    online: SACContrast


class FirstPersonStudy(SuiteStudy):
    tasks: Worlds
    """The tasks in which the agents in `arms` are trained online."""
    arms: Several[Annotated[str, one_of("arm", FIRST_PERSON_ARMS)]]
    """The agents that are trained online, from scratch."""
    frozen_tasks: Worlds
    """The tasks in which data is recorded, and encoders are pre-trained and frozen."""
    shift_chances: Several[Share]
    """Random-shift probabilities to compare. If `objectives` has `atc_residual`, it is pre-trained with each."""
    online: Contrast
