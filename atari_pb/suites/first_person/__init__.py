"""First-person worlds on two engines: the ATC study's DMLab levels, and ViZDoom's stand-ins for them."""

from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from atari_pb.errors import UserError
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites.base import Env, Suite
from atari_pb.suites.first_person.tasks import TASKS


@cache
def _import_error(engine: str) -> str | None:
    try:
        import_module(engine)
    except ImportError as error:
        return str(error)
    return None


class FirstPerson(Suite):
    label, tasks = "First-person worlds", TASKS
    restores = survives_fork = False

    def make_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        self.require_engine(spec.game)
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
        mazes = "DMLab also compiles 10,000 mazes for training, once: at 5 to 15 s each, 14 to 42 hours of one core."
        return mazes if task.startswith("explore") else ""

    def preset(self, name: str) -> str:
        return "none"

    def require_engine(self, task: str, here: bool = True) -> None:
        if find_spec(engine := TASKS[task].engine):
            if engine != "vizdoom" and (cause := _import_error(engine)):
                raise UserError(
                    f"DMLab is installed, and cannot be imported: {cause}. Its __init__.py needs Python 3.11, "
                    "setuptools below 81, dm_env and six."
                )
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
