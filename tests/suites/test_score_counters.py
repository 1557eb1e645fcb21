"""Score counters are filled through the real console's memory, just before a player scores."""

import numpy as np
import pytest
from ale_py import ALEState

from atari_pb import AtariEnv
from atari_pb.suites.atari.presets import PRESETS, Preset
from atari_pb.suites.atari.score_counters import FALSE_JUMPS


def nines(*cells, value=0x99):
    return dict.fromkeys(cells, value)


# A full counter, and a player who soon scores: a seed for random actions, or the actions themselves.
WRAPPING = {
    "AirRaid": (nines(40, 41, 42), 0),
    "Alien": (nines(3, 5, 7, 9, 11, value=72), 0),
    "Amidar": (nines(89, 90, 91), 0),
    "Asterix": (nines(94, 95, 96), 0),
    "Asteroids": (nines(61, 62), 0),  # ALE corrects this one itself
    "Atlantis": (nines(33, 34, 35), 0),
    "BankHeist": (nines(88, 89, 90), 37),
    "BattleZone": (nines(29, 30), 22),
    "Berzerk": (nines(93, 94, 95), 0),
    "Breakout": ({76: 0x09, 77: 0x99}, 1),
    "Carnival": (nines(45, 46), 0),
    "DemonAttack": (nines(1, 3, 5), 0),
    "ElevatorAction": (nines(7, 8, 9), 46),
    "Frostbite": (nines(72, 73, 74), 0),
    "Gopher": (nines(48, 49, 50), 11),
    "Gravitar": (nines(7, 8, 9), 11),
    "Jamesbond": (nines(92, 93, 94), 16),
    "JourneyEscape": (nines(16, 17, 18), 31),
    "Kangaroo": (nines(39, 40), 10),
    "Klax": (nines(0x34, 0x35, 0x36), "99ggdd77ggg88822fe111"),
    "Krull": (nines(28, 29, 30), 29),
    "MontezumaRevenge": (nines(19, 20, 21), "ggg3ggggg4dd0073g226e86c55ehh4bc770fff99f1aaaa399222e"),
    "MsPacman": (nines(120, 121, 122), 0),
    "NameThisGame": (nines(68, 69, 70), 10),
    "Phoenix": (nines(71, 72, 73), 0),
    "Pooyan": (nines(8, 9, 10), 0),
    "PrivateEye": (nines(72, 73, 74), 1),
    "Qbert": (nines(89, 90, 91), 0),
    "RoadRunner": (nines(73, 74, 75, 76, value=9), 30),
    "Robotank": ({53: 11, 54: 255}, 0),
    "Solaris": (nines(92, 93, 94), 4),
    "SpaceInvaders": (nines(102, 104), 0),  # and this one
    "StarGunner": (nines(3, 4, 5, 6, value=9), 0),
    "TimePilot": (nines(13, 15), 0),
    "Tutankham": (nines(26, 28), 11),
    "UpNDown": (nines(0, 1, 2), 0),
    "Venture": (nines(71, 72), "94333337777hhhc55555ccc335000cccc7775fgff2dd5544fffffbb77777884hh8ddddd"),
    "VideoPinball": (nines(48, 50, 52), 0),
    "WizardOfWor": (nines(6, 8), 0),
    "YarsRevenge": (nines(96, 97, 98), 0),
    "Zaxxon": (nines(104, 105), 8),
}
STOPPING = {
    "Hero": (nines(55, 56, 57), 4),
    "KungFuMaster": (nines(24, 25, 26), 2),
    "Riverraid": (nines(77, 79, 81, 83, 85, 87, value=72), 0),
}


@pytest.fixture(autouse=True)
def joystick_that_never_sticks(monkeypatch):
    monkeypatch.setitem(PRESETS, "dopamine", Preset(sticky_probability=0.0))


def started(game, player):
    env = AtariEnv(game)
    env.reset(seed=0)
    if isinstance(player, str):
        return env, np.repeat([int(letter, 18) for letter in player], 4)
    return env, np.repeat(np.random.default_rng(player).integers(len(env.actions), size=400), 4)


def poke(env, cells):
    if env.game.name == "Klax":  # its score is in the cartridge's own memory, which only a snapshot reaches
        state = bytearray(env.ale.cloneState().serialize())
        memory = state.index(b"CartridgeF6SC") + 21
        for cell, value in cells.items():
            state[memory + 4 * cell] = value
        return env.ale.restoreState(ALEState(bytes(state)))
    for cell, value in cells.items():
        env.ale.setRAM(cell, value)


def first_gain_with_and_without(game, cells, player):
    env, actions = started(game, player)
    states = [env.ale.cloneState()]
    while (gain := env.step(actions[len(states) - 1])[1]) <= 0:
        states.append(env.ale.cloneState())
    env.ale.restoreState(states[-2])
    poke(env, cells)
    for _ in range(4):  # ALE takes the poke for a reward
        env.ale.act(env.ale.getMinimalActionSet()[actions[len(states) - 2]])
    return env.step(actions[len(states) - 1])[1], gain


@pytest.mark.parametrize("game", WRAPPING)
@pytest.mark.slow
def test_the_step_that_wraps_the_counter_is_paid_its_gain(game):
    paid, gain = first_gain_with_and_without(game, *WRAPPING[game])
    assert paid == gain


@pytest.mark.parametrize("game", STOPPING)
def test_a_counter_that_stops_pays_the_last_point_to_a_million(game):
    assert first_gain_with_and_without(game, *STOPPING[game])[0] == 1


@pytest.mark.slow
def test_enduros_tenth_day_brings_no_points():
    env, _ = started("Enduro", 0)
    for _ in range(50):
        env.step(1)
    poke(env, {45: 9, 44: 0, 43: 1})  # day 9, with one car left to pass
    env.ale.act(1)
    earned = 0
    while env.ale.getRAM()[45] == 9:
        _, reward, ended, *_ = env.step(1)
        earned += reward
        assert not ended
    assert earned == 1


def test_every_corrected_game_is_tested():
    assert set(FALSE_JUMPS) <= {*WRAPPING, *STOPPING, "Enduro"}


LOSING = dict.fromkeys(("Boxing", "DoubleDunk", "FishingDerby", "Pong", "Skiing", "Surround", "Tennis"), 1)
LOSING |= dict.fromkeys(("JourneyEscape", "Pitfall", "PrivateEye"), "3" * 40) | {"Enduro": "1" * 80 + "5" * 99}


@pytest.mark.parametrize("game", LOSING)
@pytest.mark.slow
def test_real_losses_stay(game):
    env, actions = started(game, LOSING[game])
    for action in actions:
        before = env.ale.cloneState()
        if (reward := env.step(action)[1]) < 0:
            break
    env.ale.restoreState(before)
    assert 0 > reward == sum(env.ale.act(env.ale.getMinimalActionSet()[action]) for _ in range(4))
