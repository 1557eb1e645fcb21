"""Train the PPO demonstrator of open data in one game."""

from atari_pb.scenarios.open_data import PlayerSpec
from atari_pb.scenarios.open_data.player import train_player
from atari_pb.scripts.job import Invocation
from atari_pb.training.devices import Hardware


def main(job: Invocation) -> None:
    # The emulator dominates the time, so this job neither requests nor uses a GPU.
    on_cpu = {"device": "cpu", "precision": "fp32", "compile": False, "micro_batch": None}
    workspace = job.workspace(Hardware(job.site.compute.model_copy(update=on_cpu)))
    train_player(job.spec(PlayerSpec), job.output, workspace)
    workspace.resume().discard()
