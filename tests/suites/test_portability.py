"""Frames, lives and action logs are the same on every processor."""

import platform
from itertools import groupby

import cv2
import numpy as np
import pytest
from ale_py import Action, ALEInterface

from atari_pb import AtariEnv, UserError
from atari_pb.scenarios.open_data import SHIPPED
from atari_pb.scenarios.open_data.action_log import log_actions, read_log
from atari_pb.suites.atari.console import power_on, rom_path
from atari_pb.suites.atari.games import find_game
from atari_pb.suites.atari.resize import Shrinker, shrink

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the reference is x86's")
QBERT = rom_path(find_game("Qbert"))


def round_otherwise(monkeypatch):
    """Make OpenCV resize in double precision, and round halves up."""
    resize = cv2.resize
    monkeypatch.setattr(cv2, "resize", lambda a, *b, **c: (resize(a.astype(float), *b, **c) + 0.5).astype(np.uint8))


@on_x86
@pytest.mark.parametrize("greys", [3, 256])
def test_the_resize_is_opencvs_on_x86_for_every_height_of_screen(greys):
    rng = np.random.default_rng(0)
    for height in range(210, 251):
        screen = rng.integers(greys, size=(height, 160), dtype=np.uint8)
        assert np.array_equal(shrink(screen), cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA))


def test_shrinking_only_what_changed_gives_the_frame_of_the_whole_screen():
    rng, shrinker = np.random.default_rng(0), Shrinker()
    for height in (210, 250):
        screen = np.zeros((height, 160), np.uint8)
        for pixels in [0, 1, 0, 100_000, *rng.integers(200, size=100), *[1] * 100]:
            screen[rng.integers(height, size=pixels), rng.integers(160, size=pixels)] = rng.integers(256, size=pixels)
            assert np.array_equal(shrinker(screen), shrink(screen))


def test_a_shipped_log_replays_where_opencv_rounds_otherwise(monkeypatch):
    log = read_log(next((SHIPPED / "Seaquest").glob("run1-last-*")))
    round_otherwise(monkeypatch)
    frames = log.replay(500).opened().frames
    monkeypatch.setattr(AtariEnv, "portable", False)
    assert not np.array_equal(AtariEnv("Seaquest").reset(seed=log.seed)[0][-1], frames[0])


def test_a_log_with_another_processors_rounding_replays_there_and_says_so_elsewhere(monkeypatch):
    spec = read_log(next((SHIPPED / "Seaquest").glob("run1-last-*"))).settings
    spec = spec.model_copy(update={"rows": 20, "emulator": spec.emulator.model_copy(update={"max_steps": 20})})
    with monkeypatch.context() as arm:
        round_otherwise(arm)
        with monkeypatch.context() as released:
            released.setattr(Shrinker, "__call__", lambda _, a: cv2.resize(a, (84, 84), interpolation=cv2.INTER_AREA))
            log = log_actions(spec, lambda *_: 3)
        assert log.replay(20).rows == 20
    with pytest.raises(UserError, match="on ARM, it replays only there"):
        log.replay(20)


@on_x86
@pytest.mark.parametrize("frames", [1, 4])
@pytest.mark.parametrize("last", [Action.NOOP, Action.FIRE])
def test_qberts_lives_are_those_of_ale_on_x86(frames, last):
    played = []
    for portable in (True, False):
        ale, steps = power_on(QBERT, 0.25, 0, frames=frames, portable=portable), []
        for _ in range(2):
            ale.reset_game()
            while not ale.game_over():  # off the pyramid's edge, and then `last` while the last life ends
                falling = ale.lives() == 1 and len(steps) * frames % 200 > 40
                steps.append((ale.act(last if falling else Action.UP), ale.lives(), ale.getRAM().tobytes()))
        played.append(steps)
    assert played[0] == played[1]
    assert [lives for lives, _ in groupby(step[1] for step in played[0])] == [4, 3, 2, 1, 0] * 2


def test_qberts_lives_and_game_over_do_not_rest_on_ales_own(monkeypatch):
    ale, spare = power_on(QBERT, 0.0, 0), iter([2, 1, 2, 1, 0, 255, 2, 2])

    def act(console, _):  # as on aarch64, where the new game's score of 0 is a loss of points
        console.setRAM(8, byte := next(spare))
        return -25 * (byte == 2 and console.lives() < 2)

    monkeypatch.setattr(ALEInterface, "act", act)
    ale.reset_game()
    seen = [(ale.act(Action.FIRE), ale.lives(), ale.game_over()) for _ in range(8)]
    assert seen == [(0, lives, False) for lives in (4, 3, 3, 2, 1, 0)] + [(0, 0, True)] * 2
