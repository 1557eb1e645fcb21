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
    """The methods that are pre-trained on one task's data, and then frozen. Your own may be among them."""
    updates: Count
    """How many updates pre-train an encoder."""
    overrides: ByName[Any]
    """Where this study's settings differ from the main study's."""
    exceptions: Many[Special]
    """More `overrides`, each for some `tasks` or `only` for the `online` arms, the `frozen` encoders or the `data`."""


class ControlStudy(SuiteStudy):
    tasks: ControlTasks
    """The tasks in which the arms are trained online."""
    arms: Several[Annotated[str, one_of("arm", CONTROL_ARMS)]]
    """The agents that are trained online, from scratch."""
    frozen_tasks: ControlTasks
    """The tasks in which data is recorded, and encoders are pre-trained and frozen."""
    multi_task: Maybe[Name]
    """The objective that is also pre-trained on all of those at once. Empty means none."""
    held_out_tasks: ControlTasks
    """The other tasks in which that encoder is tried."""
    shift_tasks: ControlTasks
    """The tasks in which the first objective's encoder is tried with each kind of shift."""
    online: SACContrast


class FirstPersonStudy(SuiteStudy):
    tasks: Worlds
    """The tasks in which the arms are trained online."""
    arms: Several[Annotated[str, one_of("arm", FIRST_PERSON_ARMS)]]
    """The agents that are trained online, from scratch."""
    frozen_tasks: Worlds
    """The tasks in which data is recorded, and encoders are pre-trained and frozen."""
    shift_chances: Several[Share]
    """The shift probabilities with which `atc_residual` is also pre-trained, if it is among the objectives."""
    online: Contrast
