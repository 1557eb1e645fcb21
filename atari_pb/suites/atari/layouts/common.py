"""Checks on actions and rewards, which all layouts share."""

import numpy as np

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.slice_file import SliceWriter
from atari_pb.progress import log
from atari_pb.suites.atari.games import Game


def check_actions(actions: np.ndarray, game: Game, stream: GzipStream) -> None:
    wrong = actions[~np.isin(actions, np.arange(game.actions.count))]
    if len(wrong):
        raise stream.corrupt(f"holds action {wrong[0]}, but {game.name} has actions 0 to {game.actions.count - 1}")


def clean_rewards(rewards: np.ndarray, writer: SliceWriter, stream: GzipStream) -> np.ndarray:
    """Replace NaN rewards with 0, and count them in the slice's header."""
    missing = np.isnan(rewards)
    writer.origin["nan_rewards"] = writer.origin.get("nan_rewards", 0) + int(missing.sum())
    rewards = np.where(missing, 0, rewards)
    if (np.abs(rewards.astype(float)) > 1e30).any():
        raise stream.corrupt("holds an infinite or absurd reward")
    return rewards


def warn(writer: SliceWriter, stream: GzipStream, problem: str) -> None:
    if problem not in writer.origin.setdefault("warnings", []):
        writer.origin["warnings"].append(problem)
        log(f"warning: {stream.place} {problem}")
