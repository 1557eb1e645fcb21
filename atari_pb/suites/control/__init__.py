"""The DeepMind Control tasks of the ATC study, from pixels, on dm_control and MuJoCo."""

from importlib import metadata
from pathlib import Path

from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites.base import Env, Suite
from atari_pb.suites.control.rendering import choose_renderer, require_package
from atari_pb.suites.control.tasks import PRESETS, TASKS


class Control(Suite):
    label, tasks, presets = "DMControl", TASKS, PRESETS
    survives_fork = False

    def make_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        choose_renderer()
        from atari_pb.suites.control.environment import ControlEnv

        return ControlEnv(TASKS[spec.game], self.preset(spec.preset), spec.max_steps)

    def require_engine(self, task: str, here: bool = True) -> None:
        require_package()
        if here:
            choose_renderer()

    def step_cost(self, emulator: EmulatorSpec) -> float:
        return 5 if emulator.preset == "fast" else 40  # rendered in software

    def caveat(self, emulator: EmulatorSpec) -> str:
        fast = "Frames are rendered without shadows, reflections or multisampling."
        return fast if emulator.preset == "fast" else ""

    def provenance(self, task: str, roms: Path | None = None) -> dict[str, str]:
        return {package: metadata.version(package) for package in ("dm_control", "mujoco")}


SUITE = Control()
