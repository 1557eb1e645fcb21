"""The run file: a policy's evaluation episodes, and the settings that produced the policy."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atari_pb.errors import UserError
from atari_pb.files import Header, check_stamp, read_json, sealed, stamp, write_json
from atari_pb.specs.jobs import Spec, misnamed

if TYPE_CHECKING:  # reading runs needs no emulator
    from atari_pb.scenarios.evaluator import Episode
    from atari_pb.scenarios.open_data.starts import Starts

FORMAT_VERSION = 2
_ACTION_LETTERS = string.digits + string.ascii_lowercase


def write_run(path: Path, episodes: Sequence[Episode], starts: Starts | None = None, **details: Any) -> None:
    """Write a run file, with the first episode's actions, so that the episode can be replayed."""
    actions = episodes[0].actions
    as_letters = all(isinstance(action, int) and 0 <= action < len(_ACTION_LETTERS) for action in actions)
    played = {
        "score": sum(episode.score for episode in episodes) / len(episodes),
        "episodes": [episode.summary() for episode in episodes],
        "first_episode_actions": "".join(_ACTION_LETTERS[action] for action in actions) if as_letters else actions,
    }
    played |= {"first_start": starts.first} if starts else {}
    write_json(path, sealed(stamp("run", FORMAT_VERSION) | played | details))


def find_run(run: Path | str) -> Path:
    """Find a run file from its path, or from the `file` column of `scores.csv` if the results are in `results/`."""
    path = next((each for each in (Path(run), "results" / Path(run)) if each.is_file()), None)
    if path is None:
        raise UserError(f"There is no run at {run}. The file column of scores.csv names each one.")
    return path


def read_run(path: Path, spec: Spec | None = None) -> Header:
    """Read and validate a run file. If `spec` is given, the file's settings must match it."""
    run = read_json(path)
    check_stamp(path, run, "run", FORMAT_VERSION)
    try:  # version 1 has no checksum, so compare the score with the episodes' mean
        mean = math.fsum(each["score"] for each in run["episodes"]) / len(run["episodes"])
        intact = math.isclose(run["score"], mean, abs_tol=1e-9)
    except (LookupError, TypeError, ZeroDivisionError):
        intact = False
    if not intact:
        raise UserError(
            f"{path} is damaged: its score is not its episodes' mean. Delete it, and it will be made again."
        )
    if spec is not None and not spec.made(run.get("settings")):
        raise misnamed(path)
    return run


def first_episode_actions(run: Header) -> list[Any]:
    actions = run["first_episode_actions"]
    return [_ACTION_LETTERS.index(letter) for letter in actions] if isinstance(actions, str) else actions
