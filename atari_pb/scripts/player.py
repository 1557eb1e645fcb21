"""Loading a data set's player in a job, and making sure that it is the one that the job's name stands for."""

import random
import sys
from pathlib import Path

import numpy as np

from atari_pb.data.agent_files import downloaded_agent, unpacked
from atari_pb.data.gzip_stream import gzip_checksum
from atari_pb.data.transports import Folder
from atari_pb.files import write_json
from atari_pb.scenarios.players import DqnPlayer, UserPlayer
from atari_pb.scripts.job import Invocation
from atari_pb.seeding import derive_seed
from atari_pb.specs.datasets import Player
from atari_pb.specs.jobs import Checkpoint, EmulatorSpec
from atari_pb.study.player_jobs import loaded_path
from atari_pb.suites import TASKS, make_env
from atari_pb.user_code.hashing import code_hash
from atari_pb.user_code.loading import load_from_file, neighbours_importable
from atari_pb.user_code.watching import files_read


def seed_libraries(*name: object) -> None:
    """A user's policy draws from their generators."""
    seed = derive_seed(*name) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def dqn_player(job: Invocation, player: Player, game: str, device: object = "cpu") -> tuple[DqnPlayer, str]:
    """A DQN player, and where it came from."""
    if (file := job.extras.file) is None:
        content, source = downloaded_agent(job.inputs["agent"][0], job.site.data / "downloads")
    else:
        content, source = unpacked(Folder(file.parent), file.name), str(file)
        if gzip_checksum(source) != player.content:
            raise job.changed(file)
    return DqnPlayer(content, source, TASKS[game], device), source


def user_player(
    job: Invocation, player: Player, emulator: EmulatorSpec, run: int, checkpoint: Checkpoint
) -> tuple[UserPlayer, dict[str, str]]:
    """A user's player, and the files that it read, up to its first action."""
    file, env, task = Path(job.extras.file or ""), make_env(emulator, job.site.roms), TASKS[emulator.game]
    if code_hash(file) != player.content:
        raise job.changed(f"{file}, or a module that it imports,")
    offered = {"game": task.name, "env": env, "run": run, "checkpoint": checkpoint}
    stack, _ = make_env(emulator, job.site.roms).reset(seed=0)  # not in `env`, which must not pass for the one played
    env.action_space.seed(derive_seed("policy", task.name, run, checkpoint))
    seed_libraries("policy")
    with neighbours_importable(file), files_read(file) as loaded:
        function = load_from_file(file, str(player.function))
        seed_libraries("policy")  # the file may have imported torch
        built = UserPlayer(function, f"{file}:{player.function}", task, offered, player.arguments, player.actions)
        built.act(stack, True)
    # Importing Stable-Baselines3 imports matplotlib, which reads its list of this machine's fonts.
    loaded = {name: content for name, content in loaded.items() if Path(name).parent.name.strip(".") != "matplotlib"}
    job.check_unchanged(job.extras.loaded)
    if loaded:
        write_json(loaded_path(job.site, job.output), loaded)
    return built, loaded
