"""Open data: a cheap player learns a game, logs keep its actions, and the emulator draws their frames again."""

from pathlib import Path

from atari_pb.scenarios.ppo import PPO
from atari_pb.specs.fields import Section, omitted_if_none
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec, Spec

SHIPPED = Path(__file__).parent / "logs"
"""Logs that come with the package, under the names that their jobs give them."""
CHECKPOINTS = 10
"""Checkpoint n is the player after n tenths of its training."""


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
    """The hash of the package's file, or None for one that is made here."""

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
    """How many rows the log has."""
    count: int


class LoggedScoreSpec(Spec):
    """The player's score: that of the logs' episodes, each cut off as `emulator` says, or of their segments."""

    step = "score_logs"
    emulator: EmulatorSpec
    logs: tuple[LogFile, ...]
    segments: tuple[int, int] | None = omitted_if_none()
    """How many segments a log has, and their steps."""
