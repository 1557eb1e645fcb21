"""Scripted demonstrators that replace DQN's data where nothing is downloaded.

Each teacher reads the console and returns an index into the game's minimal action set. Teachers are stateless,
so their policies can be learnt from images.
"""

from collections.abc import Callable

import numpy as np
from ale_py import ALEInterface

# The full action set, by (horizontal, vertical) direction. Adding 8 presses FIRE as well.
_JOYSTICK = {(0, 0): 0, (0, -1): 2, (1, 0): 3, (-1, 0): 4, (0, 1): 5, (1, -1): 6, (-1, -1): 7, (1, 1): 8, (-1, 1): 9}
_BLANK = 10  # a digit of BasicMath that is not shown


def _towards(gap: float, tolerance: float) -> int:
    return 0 if abs(gap) <= tolerance else 1 if gap > 0 else -1


def asterix(ale: ALEInterface) -> int:
    """Change to the lane with the nearest prize, but never into or across one with a lyre close by."""
    ram = ale.getRAM().tolist()
    here, lanes = ram[39], range(8)
    gaps = [abs(ram[42 + lane] - ram[41]) if ram[26 - lane] <= 1 else 200 for lane in lanes]
    lyres = [ram[29 + lane] % 2 for lane in lanes]

    def cost(lane: int) -> int:
        entered = [other for other in lanes if min(here, lane) <= other <= max(here, lane) and other != here] or [here]
        if any(lyres[other] and gaps[other] < 28 for other in entered):
            return 1000 + abs(lane - here)
        return (200 if lyres[lane] else gaps[lane]) + 12 * abs(lane - here)

    return (0, 4, 1)[_towards(min(lanes, key=cost) - here, 0)]


def basic_math(ale: ALEInterface) -> int:
    """Count the units up until they are right, then the tens, and enter the sum."""
    ram = ale.getRAM().tolist()
    if not ram[2]:  # the result is being shown, and FIRE would enter a blank for the next sum
        return 2
    tens, units = divmod(ram[46] + ram[47], 10)
    for place, digit in ((2, units), (1, tens or _BLANK)):
        if ram[68 + place] != digit:
            return (2, 3, 4)[_towards(place - ram[9], 0)]
    return 1


def bowling(ale: ALEInterface) -> int:
    """Walk up to the middle of the lane, and throw."""
    return 2 if ale.getRAM()[40] < 14 else 1


def boxing(ale: ALEInterface) -> int:
    """Keep a glove level with the opponent's head, at arm's length, and punch."""
    x, their_x, y, their_y = ale.getRAM()[32:36].tolist()
    across, down = their_x - x, their_y - y
    move = _JOYSTICK[_towards(across - (18 if across > 0 else -18), 1), _towards(down - (12 if down > 0 else -12), 1)]
    if abs(across) > 28:
        return move
    return move + 8 if move else 1


def breakout(ale: ALEInterface) -> int:
    """Serve, then stay under the ball."""
    ram = ale.getRAM().tolist()
    if ram[101] == 0:
        return 1
    return (0, 2, 3)[_towards(ram[99] - ram[72] - 8, 6)]


def freeway(ale: ALEInterface) -> int:
    """Walk up, but wait for a car that is about to cross the lane ahead."""
    ram = ale.getRAM().tolist()
    lane, depth = divmod(ram[14] - 8, 16)
    if not 0 <= lane < 10 or depth > 4:
        return 1
    distance = (44 - ram[108 + lane]) * (1 if lane < 5 else -1)
    return 0 if -8 < distance < 15 else 1


def human_cannonball(ale: ALEInterface) -> int:
    """Aim lower the faster the shot is, and fire. Where no angle reaches the tower, move the tower."""
    ram = ale.getRAM().tolist()
    speed, angle = ram[25], ram[66]
    if ram[52]:
        return 3 if speed > 42 else 4 if speed < 29 else 0
    wanted = round(float(np.interp(speed, (29, 33, 36, 41), (36, 30, 25, 20))))
    return (1, 2, 5)[_towards(wanted - angle, 0)]


def pong(ale: ALEInterface) -> int:
    """Stay level with the ball."""
    ram = ale.getRAM().tolist()
    ball = ram[54] or 110
    return (0, 3, 2)[_towards(ball - ram[51] - 8, 6)]


def seaquest(ale: ALEInterface) -> int:
    """Keep firing, and face the nearest enemy. Weave about its lane, so that a shot hits it as it bobs."""
    ram = ale.getRAM().tolist()
    x, y, facing = ram[70], ram[97], -1 if ram[86] else 1
    enemies = [
        ((ram[30 + lane] + 16 * place) % 256, 104.5 - 24 * lane)
        for lane in range(4)
        for place in range(3)
        if ram[36 + lane] & 4 >> place
    ]
    seen = [(their_x - x, their_y - y) for their_x, their_y in enemies if their_x < 160]
    across, down = min(seen, key=lambda gap: abs(gap[0]) + 10 * abs(gap[1]), default=(0, 56.5 - y))
    return _JOYSTICK[-facing if across * facing < 0 else 0, _towards(down, 0)] + 8


def surround(ale: ALEInterface) -> int:
    """Move so that as much of the board as possible is nearer to us than to the opponent."""
    cells = ale.getScreenGrayscale()[31:205:9, 2::4]
    width = cells.shape[1]
    free, me, rival = (
        int.from_bytes(np.packbits(cells == grey, bitorder="little").tobytes(), "little") for grey in (104, 179, 110)
    )

    def around(front: int) -> int:
        return front << 1 | front >> 1 | front << width | front >> width

    def territory(step: int) -> int:
        if not step & free:
            return -8 * cells.size
        mine, theirs, left, lead = step, rival, free & ~step, 0
        while mine or theirs:
            theirs = around(theirs) & left
            left &= ~theirs
            mine = around(mine) & left
            left &= ~mine
            lead += mine.bit_count() - theirs.bit_count()
        # Among equal steps, keep to a wall: that wastes no space.
        return lead * 4 - (around(step) & free).bit_count()

    steps = {1: me >> width, 2: me << 1, 3: me >> 1, 4: me << width}
    return max(steps, key=lambda action: territory(steps[action]))


TEACHERS: dict[str, Callable[[ALEInterface], int]] = {
    "Asterix": asterix,
    "BasicMath": basic_math,
    "Bowling": bowling,
    "Boxing": boxing,
    "Breakout": breakout,
    "Freeway": freeway,
    "HumanCannonball": human_cannonball,
    "Pong": pong,
    "Seaquest": seaquest,
    "Surround": surround,
}
