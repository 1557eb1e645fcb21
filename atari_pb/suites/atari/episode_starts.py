"""Enumerating an episode's possible start states, since a data set does not record the console's history.

A reset is not deterministic. ALE draws the console's timer from 75 values, which many games use as their seed,
and it leaves the memory as it is, which a few games do not clear.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from ale_py import ALEInterface, ALEState

# The RAM cells whose content outlasts a reset and changes the next episode, and the values that make a difference.
_CARRIED_OVER: dict[str, dict[int, Sequence[int]]] = {
    "IceHockey": {115: (10, 6, 5, 9, 14, 13, 2, 1), 116: (255, 0)},
    "Surround": {125: range(256)},
    "TimePilot": {0: (2, 1)},
    "YarsRevenge": {21: (198, 206), 54: range(256)},
}
_DRAWS_TO_NOTICE_THE_TIMER = 60
_DRAWS_TO_COVER_THE_TIMER = 400


def episode_starts(ale: ALEInterface, game: str) -> Iterator[None]:
    """Put a newly loaded console in each start state in turn, beginning with the state of its first episode."""
    carried, seen = _CARRIED_OVER.get(game, {}), set()
    for before in _before_each_timer(ale):
        for values in ((), *product(*carried.values())):
            ale.restoreState(before)
            for cell, value in zip(carried, values, strict=False):
                ale.setRAM(cell, value)
            ale.reset_game()
            if (memory := ale.getRAM().tobytes()) not in seen:
                seen.add(memory)
                yield


def _before_each_timer(ale: ALEInterface) -> Iterator[ALEState]:
    """Yield pre-reset states, one for each timer value that gives the game a different start."""
    loaded, seen = ale.getRAM().tolist(), set[bytes]()
    for draw in range(_DRAWS_TO_COVER_THE_TIMER):
        if draw == _DRAWS_TO_NOTICE_THE_TIMER and len(seen) == 1:
            return
        for cell, value in enumerate(loaded):
            ale.setRAM(cell, value)
        before = ale.cloneState()
        ale.reset_game()
        if (memory := ale.getRAM().tobytes()) not in seen:
            seen.add(memory)
            after = ale.cloneState()
            yield before
            ale.restoreState(after)
