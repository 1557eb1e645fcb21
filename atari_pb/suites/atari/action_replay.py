"""Inferring a recording's action set and action timing, by replaying each interpretation on the emulator."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from ale_py import Action, ALEInterface

from atari_pb.suites.atari.console import power_on, rom_path
from atari_pb.suites.atari.episode_starts import episode_starts
from atari_pb.suites.atari.games import ALL_GAMES, MAX_ACTIONS
from atari_pb.suites.atari.resize import shrink
from atari_pb.suites.atari.verify import follow

ROWS = 300
_ROWS_FOR_PROOF, _MOST_STARTS, _MOST_NOOPS, _MOST_STEPS = 15, 80, 30, 10_000


class Reading(NamedTuple):
    action_set: str
    late: bool
    """Whether each frame is stored with the action that led to it, instead of the action that followed it."""


def _starts(ale: ALEInterface, game: str, frame: np.ndarray) -> Iterator[None]:
    """Put the console in each start state that shows this frame, after up to 30 no-ops as in the usual wrappers."""
    if np.mean(shrink(ale.getScreenGrayscale()) != frame) > 0.9:  # a different size or palette: no start matches
        return
    for _ in islice(episode_starts(ale, game), _MOST_STARTS):
        for _ in range(_MOST_NOOPS + 1):
            if np.array_equal(shrink(ale.getScreenGrayscale()), frame):
                state = ale.cloneState()
                yield
                ale.restoreState(state)
            ale.act(Action.NOOP)


def _survivors(
    ale: ALEInterface, game: str, frames: np.ndarray, pressed: Mapping[Reading, list[Action]], budget: int
) -> tuple[set[Reading], int]:
    """Return the readings that may produce these frames (empty if none matches), and the emulator steps used.

    A correct reading can fail because a saved state lacks the screen, so all readings are retried from a later frame.
    """
    possible, steps, row, held = set[Reading](), 1, 0, Action.NOOP
    for _ in range(2):
        alive = {each: follow(ale, game, frames[row:], actions[row:], held) for each, actions in pressed.items()}
        last, matched = {reading: next(each) for reading, each in alive.items()}, 0
        while alive and row + 1 < len(frames) and steps <= budget and (len(alive) > 1 or matched < _ROWS_FOR_PROOF):
            for reading in list(alive):
                if guess := next(alive[reading], None):
                    last[reading], steps = guess, steps + guess.steps
                else:
                    del alive[reading]
                    matched = 0
            row, matched = row + 1, matched + 1
            if alive and matched == _ROWS_FOR_PROOF:
                again = row, last[next(iter(alive))]
        if not alive or matched < _ROWS_FOR_PROOF:
            return set(), steps
        possible |= {*alive, *(reading for reading, guess in last.items() if guess.pruned)}
        row, held = again[0], again[1].held
        ale.restoreState(again[1].state)
    return possible, steps


def possible_readings(game: str, frames: np.ndarray, actions: np.ndarray, action_sets: Sequence[str]) -> set[Reading]:
    """Return each `Reading` (action set and timing) that replaying an episode's first transitions cannot rule out.

    A reading is ruled out only if another reproduces the frames exactly, which needs the standard preprocessing.
    """
    ale = power_on(rom_path(ALL_GAMES[game]), 0.0, 0)
    joysticks = {"minimal": ale.getMinimalActionSet(), "full": [Action(number) for number in range(MAX_ACTIONS)]}
    pressed = {
        Reading(name, late): [joysticks[name][action] for action in actions[int(late) :]]
        for name in action_sets
        for late in (False, True)
    }
    budget = _MOST_STEPS
    for _ in _starts(ale, game, frames[0]) if len(frames) > _ROWS_FOR_PROOF else ():
        found, steps = _survivors(ale, game, frames, pressed, budget)
        if found or (budget := budget - steps) < 0:
            return found or set(pressed)
    return set(pressed)
