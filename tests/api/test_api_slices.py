"""`write_slice` and `batches`."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import UserError, Window, batches, open_slice, write_slice


def transitions(rows, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "frames": rng.integers(256, size=(rows, 84, 84), dtype=np.uint8),
        "actions": rng.integers(4, size=rows),
        "rewards": rng.integers(-5, 6, size=rows) / 2,
        "terminals": rng.random(rows) < 0.1,
    }


@given(rows=st.integers(1, 150), seed=st.integers(0, 9))
def test_open_slice_gives_back_what_was_written(tmp_path_factory, rows, seed):
    written = transitions(rows, seed)
    piece = open_slice(write_slice(tmp_path_factory.mktemp("data") / "mine.slice", "breakout", **written))
    assert piece.game == "Breakout"
    for name, values in written.items():
        assert np.array_equal(getattr(piece, name)[:], values)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("actions", [0, 1, 260], "260"),
        ("actions", [0, 1, 1.5], r"1\.5"),
        ("actions", [0, 1], "actions"),
        ("rewards", [0, np.nan, 0], "rewards"),
        ("frames", np.zeros((3, 60, 60), np.uint8), "frames"),
    ],
)
def test_what_a_slice_cannot_hold_is_refused(tmp_path, name, values, message):
    with pytest.raises(UserError, match=message):
        write_slice(tmp_path / "mine.slice", "Breakout", **transitions(3) | {name: values})
    assert not list(tmp_path.iterdir())


def test_an_epoch_has_each_window_once_and_none_crosses_an_episodes_end(tmp_path):
    frames = np.broadcast_to(np.arange(1, 11, dtype=np.uint8)[:, None, None], (10, 84, 84))
    path = write_slice(tmp_path / "a.slice", "Breakout", frames, np.arange(10) % 4, np.ones(10), np.arange(10) == 3)

    def epoch(seed):
        drawn = list(islice(batches(path, Window(stacks=(0, 1), actions=1), 4, seed), 2))
        return [np.concatenate([getattr(batch, name) for batch in drawn]) for name in ("frames", "actions")]

    frames, actions = epoch(0)
    now = frames[:, -2, 0, 0]
    assert sorted(now) == [1, 2, 3, 5, 6, 7, 8, 9]
    assert np.array_equal(frames[:, -1, 0, 0], now + 1)
    assert np.array_equal(actions[:, 0], (now - 1) % 4)
    assert np.array_equal(epoch(0)[0], frames)
    assert not np.array_equal(epoch(1)[0], frames)


def test_neither_loads_torch(tmp_path):
    script = (
        "import sys, numpy as np, atari_pb\n"
        "path = atari_pb.write_slice('a.slice', 'Pong', np.ones((9, 84, 84), 'uint8'), *np.zeros((3, 9), int))\n"
        "next(atari_pb.batches(path, atari_pb.Window(), 2))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
