"""`atari-pb slice` on folders in the three layouts."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import UserError, open_slice
from atari_pb.catalogue.layouts import LAYOUTS
from atari_pb.data.layouts import Layout, read_rows
from atari_pb.data.tfrecord import masked_crc
from atari_pb.data.transports import Folder
from atari_pb.specs.jobs import DownloadSpec
from atari_pb.specs.site import Source
from atari_pb.suites.atari.layouts import arrays
from tests.support import mirrors
from tests.support.studies import cli, cli_error, numbered_slice

EPISODES = mirrors.made_up_episodes([30, 25, 40])
REAL = mirrors.joined(EPISODES)


def read(root, rows, layout="dqn_replay", checkpoints=(1,), game="Breakout"):
    return read_rows(layout, Folder(root), DownloadSpec(game=game, run=1, checkpoints=checkpoints, rows=rows)).opened()


def arguments(root, rows=60, layout="dqn_replay"):
    place = ["--game", "breakout", "--run", 1, "--checkpoint", 1]
    return ["slice", "--source", root, *place, "--rows", rows, "--layout", layout, "--out", root / "out" / "a.slice"]


def assert_holds(piece, fields, start, rows):
    assert len(piece) == rows
    for name, array in zip(fields, (piece.frames[:], piece.actions, piece.rewards, piece.terminals), strict=True):
        assert np.array_equal(array, fields[name][start : start + rows]), name


@pytest.mark.parametrize("layout", ["dqn_replay", "atari_pb", "rl_unplugged"])
def test_every_layout_gives_the_same_transitions(tmp_path, layout):
    mirrors.write_dqn_replay(tmp_path, mirrors.joined(EPISODES, padding=3))
    mirrors.write_authors(tmp_path, mirrors.joined(EPISODES, padding=3))
    mirrors.write_rl_unplugged(tmp_path, EPISODES)
    cli(*arguments(tmp_path, 60, layout))
    piece = open_slice(tmp_path / "out" / "a.slice")
    assert_holds(piece, REAL, 0, 60)
    assert piece.starts_episode
    assert piece.tail_return == REAL["reward"][60:].sum()


@given(st.lists(st.integers(1, 9), min_size=3, max_size=6), st.integers(0, 14), st.integers(1, 7), st.data())
def test_padding_is_dropped_wherever_the_file_starts(tmp_path_factory, lengths, skipped, chunk, data):
    root, episodes = tmp_path_factory.mktemp("mirror"), mirrors.made_up_episodes([*lengths, 5])
    padded = mirrors.joined(episodes, padding=3)
    mirrors.write_dqn_replay(root, {name: array[skipped:] for name, array in padded.items()})
    is_real = padded["observation"].any((1, 2))
    rows = data.draw(st.integers(1, int(is_real[skipped:].sum())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_ROWS_AT_ONCE", chunk)
        piece = read(root, rows)
    assert_holds(piece, mirrors.joined(episodes), int(is_real[:skipped].sum()), rows)
    assert piece.starts_episode == (not is_real[skipped])


def test_a_black_frame_inside_an_episode_is_no_padding(tmp_path):
    episodes = mirrors.made_up_episodes([10, 10])
    episodes[1].frames[[0, 5]] = 0
    mirrors.write_dqn_replay(tmp_path, mirrors.joined(episodes, padding=3))
    assert_holds(read(tmp_path, 20), mirrors.joined(episodes), 0, 20)


@given(
    st.lists(st.tuples(st.integers(1, 12), st.booleans(), st.integers(0, 2)), min_size=1, max_size=5),
    st.integers(0, 40),
    st.integers(1, 7),
    st.data(),
)
def test_padding_without_a_flag_and_unwritten_rows_are_no_samples(tmp_path_factory, shapes, unwritten, chunk, data):
    """An episode is a length, whether its end has a flag, and which kind of black screen it shows."""
    root, episodes = tmp_path_factory.mktemp("mirror"), mirrors.made_up_episodes([length for length, *_ in shapes])
    for episode, (length, _, kind) in zip(episodes, shapes, strict=True):
        dark = slice(1, data.draw(st.integers(1, max(1, length - 1))) if kind else 1)
        episode.frames[dark] = episode.actions[dark] = episode.rewards[dark] = 0
        if kind == 2 or dark.stop == 4:  # three black rows of zeros are padding
            episode.actions[dark][-1:] = 1
    real, stored = mirrors.joined(episodes), mirrors.joined(episodes, padding=3)
    ends, flagged = np.flatnonzero(real["terminal"]), np.array([flag for _, flag, _ in shapes])
    real["terminal"][ends] = stored["terminal"][stored["terminal"] == 1] = flagged
    mirrors.write_dqn_replay(root, {n: np.concatenate([a, 0 * a[[0] * unwritten]]) for n, a in stored.items()})
    rows = data.draw(st.integers(1, ends[-1] + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_ROWS_AT_ONCE", chunk)
        piece = read(root, rows)
        with pytest.raises(UserError, match=f"holds {ends[-1] + 1} transitions"):
            read(root, ends[-1] + 2)
    assert_holds(piece, real, 0, rows)
    assert np.flatnonzero(piece.truncations).tolist() == [end for end in ends[:-1][~flagged[:-1]] if end < rows]
    end = ends[ends >= rows - 1][0]
    assert piece.tail_return == (real["reward"][rows : end + 1].sum() if end < ends[-1] or flagged[-1] else None)


def test_black_frames_that_may_hide_padding_are_kept_with_a_warning(tmp_path):
    (episode,) = mirrors.made_up_episodes([20])
    episode.frames[5:10] = episode.actions[5:10] = episode.rewards[5:10] = 0
    mirrors.write_dqn_replay(tmp_path, mirrors.joined([episode], padding=3))
    piece = read(tmp_path, 20)
    assert_holds(piece, mirrors.joined([episode]), 0, 20)
    assert "from row 8 that may hide padding" in piece.header["origin"]["warnings"][0]


class Counting(Layout):
    def main_files(self, request):
        return []

    def read(self, transport, request):
        return numbered_slice([request.run] * request.rows, [""] * request.rows)


COUNTING = Counting()


def test_a_new_layout_is_a_class_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(LAYOUTS.references, "counting", f"{__name__}:COUNTING")
    assert Source(layout="Counting", location=".").layout == "counting"
    cli(*arguments(tmp_path, 3, "counting"))
    assert open_slice(tmp_path / "out" / "a.slice").rewards.tolist() == [1, 1, 1]


def test_the_time_limit_is_a_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "DQN_REPLAY_STEP_LIMIT", 25)
    mirrors.write_dqn_replay(tmp_path, mirrors.joined(EPISODES, padding=3))
    piece = read(tmp_path, 60)
    assert (np.flatnonzero(piece.terminals).tolist(), np.flatnonzero(piece.truncations).tolist()) == ([29], [54])


def test_a_nan_reward_becomes_zero_and_is_counted(tmp_path):
    fields = mirrors.joined(EPISODES, padding=3)
    fields["reward"][[5, 9, 100]] = np.nan
    mirrors.write_dqn_replay(tmp_path, fields)
    piece = read(tmp_path, 60)
    assert piece.rewards[[2, 6]].tolist() == [0, 0]
    assert piece.header["origin"]["nan_rewards"] == 2
    assert np.isfinite(piece.tail_return)


def test_the_last_checkpoint_passes_over_absent_and_short_files(tmp_path):
    fields = mirrors.joined(EPISODES, padding=3)
    for checkpoint, add_count in ((49, 20), (48, 49 * 104 - 1)):
        mirrors.write_dqn_replay(tmp_path, fields | {"add_count": np.int64(add_count)}, checkpoint=checkpoint)
    assert read(tmp_path, 17, checkpoints=(50, 49, 48)).header["origin"]["checkpoint"] == 49
    assert read(tmp_path, 18, checkpoints=(50, 49, 48)).header["origin"]["checkpoint"] == 48
    assert read(tmp_path, 17, checkpoints=(49,)).tail_return is None
    with pytest.raises(UserError, match="holds 94 transitions"):  # its last row is left from the lap before
        read(tmp_path, 95, checkpoints=(48,))


def test_the_authors_far_ood_files_get_ales_action_indices(tmp_path):
    fields = {name: array.astype(float) for name, array in REAL.items()} | {"observation": REAL["observation"][:, None]}
    mirrors.write_authors(tmp_path, fields, game="Othello")
    assert_holds(read(tmp_path, 60, "atari_pb", game="Othello"), REAL | {"action": REAL["action"] + 1}, 0, 60)


def test_rl_unplugged_in_the_2021_schema_with_a_cut_off_episode(tmp_path):
    features = [mirrors.episode_features(episode, ended=number != 1) for number, episode in enumerate(EPISODES)]
    old = [
        {name: f[name] for name in f if not name.endswith("_idx")} | {"episode_id": np.array([-5])} for f in features
    ]
    mirrors.write_shard(tmp_path, old)
    piece = read(tmp_path, 95, "rl_unplugged")
    assert (np.flatnonzero(piece.terminals).tolist(), np.flatnonzero(piece.truncations).tolist()) == ([29, 94], [54])


def test_rl_unplugged_records_episodes_out_of_order(tmp_path):
    mirrors.write_shard(tmp_path, [mirrors.episode_features(episode, 9 - n) for n, episode in enumerate(EPISODES)])
    assert "out of order" in read(tmp_path, 60, "rl_unplugged").header["origin"]["warnings"][0]


def claiming(shape):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}, }}".encode()
    return gzip.compress(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header)


def packed(array):
    return gzip.compress(mirrors.npy_bytes(array))


def flipped(content):
    middle = len(content) // 3
    return content[:middle] + bytes([content[middle] ^ 0x10]) + content[middle + 1 :]


PADDED = mirrors.joined(EPISODES, padding=3)
FRAMES = packed(PADDED["observation"])
BAD_ARRAYS = {
    "empty": ("observation", b"", "is empty"),
    "truncated early": ("observation", FRAMES[:2000], "cut short"),
    "truncated late": ("observation", FRAMES[:-4], "cut short"),
    "a flipped bit": ("observation", flipped(FRAMES), "corrupt|too short|more than"),
    "an error page": ("action", b"<html>403</html>", "error page"),
    "not npy": ("reward", gzip.compress(b"one,two,three"), "npy"),
    "a pickle": ("reward", packed(np.array([None] * 104)), "plain numbers"),
    "small frames": ("observation", packed(PADDED["observation"][:, :64, :64]), "shape"),
    "float frames": ("observation", packed(PADDED["observation"] / 255), "float64"),
    "Fortran order": ("observation", packed(np.asfortranarray(PADDED["observation"])), "Fortran"),
    "unequal lengths": ("terminal", packed(PADDED["terminal"][:-1]), "103 rows"),
    "an action that the game lacks": ("action", packed(PADDED["action"] + 1), "action 4"),
    "a fractional action": ("action", packed(PADDED["action"] / 2), "action"),
    "a wrong flag": ("terminal", packed(PADDED["terminal"] * 2), "neither 0 nor 1"),
    "an infinite reward": ("reward", packed(np.full(104, np.inf)), "infinite"),
    "absurd rows": ("observation", claiming((10**15, 84, 84)), "claims"),
    "absurd frames": ("observation", claiming((104, 10**9, 10**9)), "shape"),
    "an absurd header": ("observation", gzip.compress(b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "claims a header"),
}


@pytest.mark.parametrize("case", BAD_ARRAYS)
def test_a_bad_array_file_is_named_and_leaves_no_output(tmp_path, case):
    field, content, cause = BAD_ARRAYS[case]
    mirrors.write_dqn_replay(tmp_path, PADDED)
    mirrors.dqn_file(tmp_path, field).write_bytes(content)
    message = cli_error(*arguments(tmp_path))
    assert str(mirrors.dqn_file(tmp_path, field)) in message
    assert any(word in message for word in cause.split("|")), message
    assert not (tmp_path / "out").exists()


def shard_with(**changes):
    return mirrors.records_bytes([mirrors.example_bytes(mirrors.episode_features(EPISODES[0]) | changes)])


HUGE = (2**40).to_bytes(8, "little")
BAD_SHARDS = {
    "a wrong checksum": (flipped(shard_with()), "checksum"),
    "short": (shard_with()[:-10], "too short"),
    "an absurd record": (HUGE + masked_crc(HUGE), "claims a record"),
    "no TFRecord": (b"just some text, and more", "not a TFRecord"),
    "no Example": (mirrors.records_bytes([b"\xff" * 20]), "tf.train.Example"),
    "unequal lengths": (shard_with(actions=np.zeros(29, int)), "30 observations and 29 actions"),
    "an action that the game lacks": (shard_with(actions=np.full(30, 17)), "action 17"),
    "another picture": (shard_with(observations=[mirrors.png(np.zeros((9, 9), np.uint8))] * 30), "84 x 84"),
    "too few rows": (shard_with(), "holds 30 transitions"),
}


@pytest.mark.parametrize("case", BAD_SHARDS)
def test_a_bad_shard_is_named_and_leaves_no_output(tmp_path, case):
    content, cause = BAD_SHARDS[case]
    path = mirrors.write_gzip(mirrors.shard_file(tmp_path), content)
    message = cli_error(*arguments(tmp_path, 60, "rl_unplugged"))
    assert str(path) in message
    assert cause in message
    assert not (tmp_path / "out").exists()


def test_gzip_files_joined_end_to_end_are_one(tmp_path):
    mirrors.write_dqn_replay(tmp_path, PADDED)
    content = mirrors.npy_bytes(PADDED["observation"])
    mirrors.dqn_file(tmp_path, "observation").write_bytes(gzip.compress(content[:9999]) + gzip.compress(content[9999:]))
    assert_holds(read(tmp_path, 60), REAL, 0, 60)
