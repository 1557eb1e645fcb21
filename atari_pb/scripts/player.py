"""Load a data set's demonstrator in a job, and check that it has not changed since planning."""

from pathlib import Path

from atari_pb.data.agent_files import downloaded_agent, unpacked
from atari_pb.data.gzip_stream import gzip_checksum
from atari_pb.data.transports import Folder
from atari_pb.files import Header
from atari_pb.scenarios.players import DqnPlayer, UserPlayer, load_player, policy_behaviour
from atari_pb.scripts.job import Invocation
from atari_pb.specs.datasets import Player
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec
from atari_pb.suites import TASKS


def dqn_player(job: Invocation, player: Player, game: str, device: object = "cpu") -> tuple[DqnPlayer, str]:
    """Return a DQN demonstrator and its source."""
    if (file := job.extras.file) is None:
        content, source = downloaded_agent(job.inputs["agent"][0], job.site.data / "downloads")
    else:
        content, source = unpacked(Folder(file.parent), file.name), str(file)
        if gzip_checksum(source) != player.content:
            raise job.changed(file)
    return DqnPlayer(content, source, TASKS[game], device), source


def user_player(
    job: Invocation, player: Player, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint
) -> tuple[UserPlayer, Header | None]:
    """Return a user-supplied demonstrator and its behaviour record."""
    job.unchanged_source(player.content, file := Path(job.extras.file or ""))
    behaviour = job.check_behaviour(policy_behaviour(file, player, emulator, run, checkpoint, job.site.roms), file)
    return load_player(file, player, emulator, run, checkpoint, job.site.roms), behaviour
