"""Checking stored transitions by replaying their actions on the emulator.

With sticky actions, the previous action may persist for 0 to 4 frames of a step. All five cases are tried, and
those that reproduce the stored frame are kept.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ale_py import Action, ALEInterface, ALEState

from atari_pb.data.slice_file import Slice
from atari_pb.progress import Progress
from atari_pb.suites.atari.console import FRAME_SKIP, play_step, power_on, rom_path
from atari_pb.suites.atari.episode_starts import episode_starts
from atari_pb.suites.atari.games import ALL_GAMES
from atari_pb.suites.atari.resize import shrink

_MOST_GUESSES = 48
_REWARDS_FOR_PROOF = 2


@dataclass
class _Guess:
    state: ALEState
    held: Action
    """The action in force at the end of the step."""
    stuck: int
    """The number of frames that repeated the previous action. A guess with fewer repeats is likelier."""
    rewards: tuple[Any, ...]
    """The rewards so far, as a chain (earlier, newest)."""
    pruned: bool = False
    """Whether other guesses had to be dropped on the way."""
    steps: int = 0
    """The number of emulator steps that were tried for this frame."""


@dataclass
class Verdict:
    steps: int
    """The number of stored frames that were checked."""
    matched: int
    """The number of frames that the emulator reproduced before the first mismatch."""
    rewards_seen: int
    early_by: int | None
    """The offset of the stored rewards: 0 if aligned, 1 if a step early, -1 if a step late, or None if unknown."""
    pruned: bool = False
    """Whether the search dropped guesses, in which case an unmatched frame may still be correct."""

    @property
    def frames_match(self) -> bool:
        return self.steps > 0 and self.matched == self.steps

    def describe_frames(self) -> str:
        if not self.steps:
            return "not checked: no episode starts in these rows"
        if self.frames_match:
            return f"all {self.steps:,} match the emulator"
        if self.pruned:
            return (
                f"differ from the emulator at step {self.matched:,} of the episode, or the search lost track: "
                "too many sequences of sticky actions gave the same frames"
            )
        return f"differ from the emulator at step {self.matched:,} of the episode"

    def describe_rewards(self) -> str:
        if self.early_by is not None:
            timing = {0: "line up with the emulator", 1: "are one step early", -1: "are one step late"}
            return f"{timing[self.early_by]} ({self.rewards_seen} rewards compared)"
        if self.rewards_seen < _REWARDS_FOR_PROOF:
            return "cannot tell: too few rewards came while the frames matched"
        return "cannot tell: they fit the emulator's at no shift, or at several"


def _replay(piece: Slice, rows: range, roms: Path | None) -> Iterator[_Guess]:
    """Yield the likeliest guess at each stored frame, until a frame cannot be matched from any start state."""
    mode = piece.header.get("settings", {}).get("emulator", {}).get("mode")
    ale = power_on(rom_path(ALL_GAMES[piece.game], roms), 0.0, 0, mode)
    reached, joystick = 0, ale.getMinimalActionSet()
    for _ in episode_starts(ale, piece.game):
        if not np.array_equal(shrink(ale.getScreenGrayscale()), piece.frames[rows.start]):
            continue
        frames, actions = (piece.frames[row] for row in rows), (joystick[piece.actions[row]] for row in rows)
        for guess in islice(follow(ale, piece.game, frames, actions), reached, None):
            reached += 1
            yield guess
        if reached == len(rows):
            return


def follow(
    ale: ALEInterface, game: str, frames: Iterable[np.ndarray], actions: Iterable[Action], held: Action = Action.NOOP
) -> Iterator[_Guess]:
    """Yield the likeliest guess at each frame, from the console's current state, which must show the first frame."""
    guesses = [_Guess(ale.cloneState(), held, 0, ())]
    yield guesses[0]
    pruned = False
    for frame, action in zip(islice(frames, 1, None), actions, strict=False):
        found: dict[bytes, _Guess] = {}
        tries = [(guess, stuck) for guess in guesses for stuck in range(FRAME_SKIP + 1 if guess.held != action else 1)]
        for guess, stuck in tries:
            ale.restoreState(guess.state)
            pressed = [guess.held] * stuck + [action] * (FRAME_SKIP - stuck)
            screen, reward = play_step(ale, game, pressed)
            if np.array_equal(shrink(screen), frame):
                state = ale.cloneState()
                key = ale.getRAM().tobytes() + bytes([pressed[-1].value]) + _paddle(state)
                if key not in found or found[key].stuck > guess.stuck + stuck:
                    found[key] = _Guess(state, pressed[-1], guess.stuck + stuck, (guess.rewards, reward))
        guesses = sorted(found.values(), key=lambda guess: guess.stuck)[:_MOST_GUESSES]
        if not guesses:
            return
        pruned |= len(found) > len(guesses)
        yield replace(guesses[0], pruned=pruned, steps=len(tries))


def _paddle(state: ALEState) -> bytes:
    """Return the paddle's position, which ALE keeps outside the console's RAM, at the start of a saved state."""
    return state.serialize()[:4]


def _unchain(chain: tuple[Any, ...]) -> np.ndarray:
    rewards = []
    while chain:
        chain, reward = chain
        rewards.append(reward)
    return np.sign(rewards[::-1])


def verify(
    piece: Slice, roms: Path | None = None, most_steps: int = 3000, enough_rewards: int | None = None
) -> Verdict:
    """Replay the episodes that start in the slice, for at most `most_steps` steps in all."""
    steps = matched = seen = 0
    fitting, pruned = {-1, 0, 1}, False
    progress = Progress("frames replayed", min(most_steps, len(piece)))
    for rows in piece.episodes()[0 if piece.starts_episode else 1 :]:
        rows = rows[: most_steps - steps]
        stored = np.sign(piece.rewards[rows.start : rows.stop])
        if enough_rewards is not None and len(paid := np.flatnonzero(stored)) >= enough_rewards - seen:
            rows = rows[: paid[enough_rewards - seen - 1] + 4]
        steps += len(rows)
        chain: tuple[Any, ...] = ()
        pruned = False
        for guess in _replay(piece, rows, roms):
            chain, pruned, matched = guess.rewards, guess.pruned, matched + 1
            progress.update(matched)
        true = _unchain(chain)
        inner = np.arange(1, len(true))  # steps that have a stored neighbour on each side
        seen += int(np.count_nonzero(true[1:]))
        fitting = {early for early in fitting if np.array_equal(stored[inner - early], true[inner])}
        if matched < steps:
            matched, steps = matched - (steps - len(rows)), len(rows)
            break
        if steps >= most_steps or (enough_rewards is not None and seen >= enough_rewards):
            break
    proven = seen >= _REWARDS_FOR_PROOF and len(fitting) == 1
    return Verdict(steps, matched, seen, fitting.pop() if proven else None, pruned)
