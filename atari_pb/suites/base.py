"""The `Suite` base class."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from atari_pb.errors import UserError
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.task import TaskSpec

if TYPE_CHECKING:
    import gymnasium
    import numpy as np

    from atari_pb.data.episodes import Recording
    from atari_pb.data.frames import FrameReader

Env: TypeAlias = "gymnasium.Env[np.ndarray, Any]"


@runtime_checkable
class Restorable(Protocol):
    """An environment whose state can be saved and restored without replaying its episode."""

    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: dict[str, np.ndarray]) -> np.ndarray:
        """Restore a state, and return its observation."""


class Start(NamedTuple):
    """A state in the middle of an episode, from which a segment is played."""

    state: bytes
    stack: np.ndarray
    time: int
    """The number of steps since the episode began."""
    last_action: int


class Suite(ABC):
    """A family of tasks. Import its engine only inside `make_env`, because planning imports the suite's module.

    Its environments follow Gymnasium and give stacks of bytes. The same seed and actions must give the same episode,
    which is how a resumed run restores them. A step's `info` may set two flags: `stack_cleared`, where the stack
    starts afresh inside an episode, and `return_ends`, where no later reward should count towards a value.
    """

    tasks: Mapping[str, TaskSpec]
    label = ""
    presets: Collection[str] = ()
    """The values of `emulator.preset` that the suite supports. If empty, that setting is ignored."""
    restores = True
    """Whether a resumed run can restore its episodes. If not, it starts new episodes."""
    survives_fork = True
    """Whether its engine works in a process that is forked after an environment was reset."""

    @abstractmethod
    def make_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env: ...

    def make_scoring_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        """Make an evaluation environment. If the suite has a pool of levels, use levels held out from training."""
        return self.make_env(spec, roms)

    def unplanned_time(self, task: str) -> str:
        """Return a note on any extra time that the engine needs beyond the plan's estimate."""
        return ""

    def preset(self, name: str) -> str:
        """Check a preset's name, and return the name to store in a spec."""
        if self.presets and name not in self.presets:
            raise UserError(f"{self.label} has no emulator.preset {name}. Choose from: {', '.join(self.presets)}.")
        return name

    def require_engine(self, task: str, here: bool = True) -> None:  # noqa: B027
        """Raise a `UserError` that says what to install. Without `here`, check only the Python packages."""

    def step_cost(self, emulator: EmulatorSpec) -> float:
        """Return the rough cost of one step, in Atari steps. Only time estimates use it."""
        return 1.0

    def caveat(self, emulator: EmulatorSpec) -> str:
        """Return a note that every figure and table must show for results from this emulator."""
        return ""

    def find(self, spelling: str) -> TaskSpec | None:
        """Return the task with this name, in any letter case, or None."""
        return next((task for name, task in self.tasks.items() if name.lower() == spelling.strip().lower()), None)

    def teach(self, env: Any) -> Any:
        """The scripted teacher's action, in a task that `has_teacher`."""
        raise UserError(f"{type(self).__name__} has no scripted teachers.")

    def make_ram_env(self, spec: EmulatorSpec, roms: Path | None = None) -> Env:
        """Make an environment like `make_env` does, but with the console's RAM (`specs.task.RAM`) as observations."""
        raise UserError(f"{self.label} has no console whose RAM a demonstrator could read.")

    def read_ram(self, env: Any) -> np.ndarray:
        """Return the console's RAM, for an environment from `make_env`."""
        raise UserError(f"{self.label} has no console whose RAM a demonstrator could read.")

    def save_state(self, env: Any) -> bytes:
        """Return the console's serialised state, for an environment from `make_env`."""
        raise UserError(f"{self.label} cannot save a state, which play.segments needs.")

    def make_segment_env(self, spec: EmulatorSpec, start: Start, steps: int, roms: Path | None = None) -> Env:
        """An environment whose episodes begin at `start`, and last at most `steps`."""
        raise UserError(f"{self.label} cannot restore a state, which play.segments needs.")

    def frame_reader(self, recording: Recording, task: TaskSpec) -> FrameReader:
        """Return a reader that converts a user's observations to frames, and refuses unknown shapes."""
        from atari_pb.data.frames import FrameReader

        return FrameReader(recording, task)

    def from_full_set(self, task: str) -> list[tuple[int, bool]]:
        """Map each action of the suite's largest set to (the task's nearest action, whether they are equal)."""
        raise UserError(f"{task} has one set of actions, so `actions: full` means nothing.")

    def own_file(self, task: str, roms: Path) -> Path | None:
        """Return the path at which a user-supplied file, such as a ROM, would replace the engine's file."""
        return None

    def provenance(self, task: str, roms: Path | None = None) -> dict[str, str]:
        """Return facts about the engine, such as its version, to store with recordings and results."""
        return {}
