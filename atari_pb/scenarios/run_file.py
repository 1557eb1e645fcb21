"""The run file: every episode that a policy played, and what made the policy."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atari_pb.errors import UserError
from atari_pb.files import check_stamp, read_json, stamp, write_json

if TYPE_CHECKING:  # reading runs needs no emulator
    from atari_pb.scenarios.evaluator import Episode

FORMAT_VERSION = 1
_ACTION_LETTERS = "0123456789abcdefgh"


def write_run(path: Path, episodes: Sequence[Episode], **details: Any) -> None:
    """The first episode's actions are kept as well: with its seed, they show it again."""
    played = {
        "score": sum(episode.score for episode in episodes) / len(episodes),
        "episodes": [episode.summary() for episode in episodes],
        "first_episode_actions": "".join(_ACTION_LETTERS[action] for action in episodes[0].actions),
    }
    write_json(path, stamp("run", FORMAT_VERSION) | played | details)


def read_run(path: Path) -> dict[str, Any]:
    run = read_json(path)
    check_stamp(path, run, "run", FORMAT_VERSION)
    if not isinstance(run.get("score"), int | float) or not run.get("episodes"):
        raise UserError(f"{path} holds no score. Delete it, and it will be made again.")
    return run


def first_episode_actions(run: dict[str, Any]) -> list[int]:
    return [_ACTION_LETTERS.index(letter) for letter in run["first_episode_actions"]]
