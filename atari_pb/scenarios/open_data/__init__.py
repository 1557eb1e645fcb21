"""Open data: a cheap PPO demonstrator learns a game, its actions are logged, and replaying them gives the frames."""

from pathlib import Path

from atari_pb.scenarios.ppo import PPO
from atari_pb.specs.fields import Section, omitted_if_none
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec, Spec

SHIPPED = Path(__file__).parent / "logs"
"""The folder of action logs shipped with the package, with the same file names as locally generated logs."""
CHECKPOINTS = 10
"""Checkpoint n is the demonstrator after n tenths of its training."""


def shipped_reference(path: Path) -> Path | None:
    """Return the package's copy of a reference's run file, if it has one. It has those of a random agent at `open`."""
    return file if (file := SHIPPED / path.parent.name / path.name).exists() else None


class PlayerSpec(Spec):
    step = "train_player"
    emulator: EmulatorSpec
    ppo: PPO
    width: int
    seed: int


class LogSpec(Spec):
    step = "log_actions"
    emulator: EmulatorSpec
    player: str
    run: int
    checkpoint: Checkpoint
    rows: int
    temperature: float


class LogFile(Section):
    name: str
    """The log's path inside a folder of logs."""
    shipped: str | None = None
    """The hash of the shipped file, or None for a log that is generated locally."""

    def path(self, data: Path) -> Path:
        return (SHIPPED if self.shipped else data / "action_logs") / self.name


class ReplaySpec(Spec):
    step = "replay_log"
    log: LogFile
    rows: int


class StartsSpec(Spec):
    step = "save_starts"
    log: LogFile
    rows: int
    """The number of transitions in the log."""
    count: int


class LoggedScoreSpec(Spec):
    """The demonstrator's score, from the logs' episodes (truncated as `emulator` specifies) or their segments."""

    step = "score_logs"
    emulator: EmulatorSpec
    logs: tuple[LogFile, ...]
    segments: tuple[int, int] | None = omitted_if_none()
    """The number of segments per log, and their length in steps."""
