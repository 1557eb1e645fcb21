"""Detecting games whose normalised scores are misleading."""

import math

from atari_pb.statistics.aggregates import normalise

NARROW_SPAN, STRONG_HELD_ACTION = 0.25, 0.75
_KNOWN_OF_THE_PAPERS = {
    "Othello": "doing nothing scores 0, which beats the expert",
    "Skiing": "not finishing scores about -30,000, which normalises to -10",
    "Venture": "one reward of 100 is more than the whole span",
}


def reasons(game: str, random: float, reference: float, source: str, held: float = math.nan) -> list[str]:
    found = [_KNOWN_OF_THE_PAPERS[game]] if source in ("paper", "borrowed") and game in _KNOWN_OF_THE_PAPERS else []
    if reference < random:
        found.append("the reference is worse than random, so a random agent scores 1")
    if abs(reference - random) <= NARROW_SPAN * max(abs(random), abs(reference)):
        found.append("the span between random and reference is near zero")
    if normalise(held, random, reference) >= STRONG_HELD_ACTION:
        found.append("holding one action nearly matches or beats the reference")
    return found
