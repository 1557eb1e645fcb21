"""First-person worlds on two engines: the ATC study's DMLab levels, and ViZDoom's stand-ins for them."""

import shutil
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from atari_pb.errors import UserError
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites.base import Env, Suite
from atari_pb.suites.first_person.tasks import TASKS

_STEP_COSTS = {"explore_goal_locations_small": 3.0, "lasertag_three_opponents_small": 4.0}


@cache
def _import_error(engine: str) -> str | None:
    try:
        import_module(engine)
    except ImportError as error:
        return str(error)
    return None


def require_zip() -> None:
    if not shutil.which("zip"):
        raise UserError("DMLab needs the program zip to compile its maps. Install it, as with: apt install zip")


class FirstPerson(Suite):
    label, tasks = "First-person worlds", TASKS
    restores = survives_fork = False

    def make_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        self.require_engine(spec.game, here=False)
        if (task := TASKS[spec.game]).engine == "vizdoom":
            from atari_pb.suites.first_person.doom import DoomEnv

            return DoomEnv(task, spec.max_steps)
        from atari_pb.suites.first_person.dmlab import LabEnv

        return LabEnv(task, spec.max_steps)

    def make_scoring_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        env: Any = self.make_env(spec, roms)
        env.is_scored = True
        return env

    def unplanned_time(self, task: str) -> str:
        maps = f"DMLab also compiles 10,000 maps of {task}, once: at 3 to 8 s each, 8 to 22 hours of one core."
        return "" if TASKS[task].engine == "vizdoom" else maps

    def step_cost(self, emulator: EmulatorSpec) -> float:
        return _STEP_COSTS.get(emulator.game, 1.0)

    def preset(self, name: str) -> str:
        return "none"

    def require_engine(self, task: str, here: bool = True) -> None:
        if find_spec(engine := TASKS[task].engine):
            if engine != "vizdoom" and (cause := _import_error(engine)):
                raise UserError(
                    f"DMLab is installed, and cannot be imported: {cause}. Its __init__.py needs Python 3.11, "
                    "setuptools below 81, dm_env and six."
                )
            if engine != "vizdoom" and here:
                require_zip()
            return
        if engine == "vizdoom":
            raise UserError("The stand-ins for DMLab need ViZDoom. Install it with: pip install -e '.[first-person]'")
        raise UserError(
            "The first-person study's own levels need DMLab. Build it from github.com/google-deepmind/lab, "
            "or switch to ViZDoom's stand-ins with --configfile configs/vizdoom.yaml"
        )

    def caveat(self, emulator: EmulatorSpec) -> str:
        stand_in = "ViZDoom is a stand-in for the study's DMLab, so these scores cannot be compared with the study's."
        return stand_in if TASKS[emulator.game].engine == "vizdoom" else ""

    def provenance(self, task: str, roms: Path | None = None) -> dict[str, str]:
        if TASKS[task].engine == "vizdoom":
            return {"engine": "ViZDoom, a stand-in for DMLab", "vizdoom": metadata.version("vizdoom")}
        return {"engine": "DMLab"}


SUITE = FirstPerson()
