"""From the joystick's full set of 18 actions to a game's minimal set."""

import re

from ale_py import Action

from atari_pb.suites.atari.console import power_on, rom_path
from atari_pb.suites.atari.games import MAX_ACTIONS, Game


def _pressed(action: Action) -> set[str]:
    return set(re.findall("UP|DOWN|LEFT|RIGHT|FIRE", action.name))


def from_full_set(game: Game) -> list[tuple[int, bool]]:
    """For each of the 18 actions, return the nearest minimal action's index and whether it is an exact match.

    If two minimal actions are equally near, the one without FIRE is chosen.
    """
    minimal = [_pressed(action) for action in power_on(rom_path(game), 0.0, 0).getMinimalActionSet()]
    table = []
    for pressed in (_pressed(Action(number)) for number in range(MAX_ACTIONS)):
        kept = max((each for each in minimal if each <= pressed), key=lambda each: (len(each), "FIRE" not in each))
        table.append((minimal.index(kept), kept == pressed))
    return table
