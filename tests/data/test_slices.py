import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import UserError, open_slice
from atari_pb.data.augmentation import Draws, jitter, shift
from atari_pb.data.order import batch_numbers, shuffled
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.files import atomic_path
from atari_pb.suites.atari.games import GAMES
from tests.support.studies import numbered_slice, teacher_slice

BREAKOUT = GAMES["Breakout"]
CPU = torch.device("cpu")
rows = st.lists(
    st.tuples(st.sampled_from([-3.0, 0.0, 1.0, 5.0]), st.sampled_from([""] * 8 + ["ended", "cut"])),
    min_size=1,
    max_size=40,
)


@given(st.integers(1, 60), st.slices(70), st.integers(-1, 0))
def test_frames_index_like_an_array(count, part, index):
    frames = numbered_slice([0] * count, [""] * count).opened().frames
    plain = np.arange(1, count + 1)
    assert frames[part].shape == (len(plain[part]), 84, 84)
    assert frames[part][:, 3, 5].tolist() == plain[part].tolist()
    assert frames[index][0, 0] == plain[index]


def test_a_saved_slice_opens_whole_and_is_plain_safetensors(tmp_path):
    numbered_slice([0, 1, -1, 0], ["", "ended", "", "cut"]).save(tmp_path / "a.slice")
    piece = open_slice(str(tmp_path / "a.slice"))
    assert (len(piece), piece.frames[1:3].dtype) == (4, np.uint8)
    assert piece.rewards.tolist() == [0, 1, -1, 0]
    assert piece.terminals.tolist() == [False, True, False, False]
    assert piece.truncations.tolist() == [False, False, False, True]
    assert safetensors.numpy.load_file(tmp_path / "a.slice")["actions"].tolist() == [0, 1, 2, 3]


def test_any_damage_to_a_slice_is_noticed_or_harmless(tmp_path):
    path = tmp_path / "a.slice"
    numbered_slice([1] * 30, [""] * 30, tail_return=2.0).save(path)
    good, expected = path.read_bytes(), open_slice(path).header
    for length in (0, 7, 100, len(good) - 1):
        (tmp_path / "short.slice").write_bytes(good[:length])
        with pytest.raises(UserError, match=r"short\.slice"):
            open_slice(tmp_path / "short.slice")
    for place in range(0, len(good), 3):
        (tmp_path / "bad.slice").write_bytes(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
        try:
            piece = open_slice(tmp_path / "bad.slice")
        except UserError as error:
            assert "bad.slice" in str(error)
        else:  # the flip was in a part of the index that is not read
            assert piece.header == expected
            assert piece.frames[:][:, 0, 0].tolist() == list(range(1, 31))


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": "slice", "format_version": 99})
    safetensors.numpy.save_file({}, tmp_path / "new.slice", {"atari_pb": header})
    with pytest.raises(UserError, match="Upgrade"):
        open_slice(tmp_path / "new.slice")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyError), atomic_path(tmp_path / "file") as temporary:
        temporary.write_text("half")
        raise KeyError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def plain_windows(rewards, ends, window, starts_episode, tail):
    """Every window, by walking forwards and backwards from each row."""
    count, signs, found = len(rewards), np.sign(rewards).tolist(), []
    for t in range(count):
        first = max([row + 1 for row in range(t) if ends[row]], default=0)
        last = min([row for row in range(t, count) if ends[row]], default=count - 1)
        needed = [step for step in window.stacks if step != window.n_step]
        needed += [window.actions - 1, window.rewards - 1, window.returns_to_go - 1]
        needed += [] if ends[last] == "ended" else [window.n_step]
        if t + max(needed) > last or (first == 0 and not starts_episode and t < 3):
            continue
        if window.returns_to_go and not ends[last] and tail is None:
            continue
        beyond = 0 if ends[last] else tail
        found.append(
            [
                [row + 1 if first <= row <= last else 0 for row in range(t - 3, t + max(window.stacks) + 1)],
                [(t + k) % 4 for k in range(window.actions)],
                signs[t : t + window.rewards],
                [sum(signs[t + k : last + 1]) + beyond for k in range(window.returns_to_go)],
                sum(0.5**k * signs[t + k] for k in range(window.n_step) if t + k <= last),
                0.5**window.n_step if window.n_step and t + window.n_step <= last else 0,
            ]
        )
    return found


@given(
    rows,
    st.sampled_from(
        [
            Window(),
            Window(stacks=(0, 3, 6)),
            Window(stacks=(0, 1, 2), actions=3, rewards=2, returns_to_go=3),
            Window(stacks=(0, 3), actions=1, n_step=3, gamma=0.5),
            Window(stacks=(0, 1, 2), n_step=2, gamma=0.5),
        ]
    ),
    st.booleans(),
    st.sampled_from([None, 4.0]),
    st.sampled_from([0, 1]),
)
def test_windows_equal_a_plain_loop(steps, window, starts_episode, tail, unpack_gb):
    rewards, ends = map(list, zip(*steps, strict=True))
    piece = numbered_slice(rewards, ends, starts_episode=starts_episode, tail_return=tail).opened()
    sampler = WindowSampler([piece], window, BREAKOUT, unpack_gb=unpack_gb)
    got = sampler.gather(np.arange(len(sampler)))
    columns = (got.frames[:, :, 0, 0], got.actions, got.rewards, got.returns_to_go, got.n_step_return, got.discount)
    found = list(map(list, zip(*(column.tolist() for column in columns), strict=True)))
    assert found == plain_windows(rewards, ends, window, starts_episode, tail)


def test_n_step_returns_keep_the_rewards_just_before_the_end():
    piece = numbered_slice([1] * 6, [""] * 5 + ["ended"]).opened()
    got = WindowSampler([piece], Window(stacks=(0, 3), n_step=3), BREAKOUT).gather(np.arange(2, 6))
    assert got.n_step_return.tolist() == pytest.approx([2.9701, 2.9701, 1.99, 1])
    assert got.discount.tolist() == pytest.approx([0.99**3, 0, 0, 0])


def test_windows_know_their_game():
    pieces = [numbered_slice([0] * n, [""] * n, game).opened() for game, n in (("Pong", 2), ("Boxing", 3), ("Pong", 1))]
    sampler = WindowSampler(pieces, Window(), BREAKOUT)
    assert [sampler.games[game] for game in sampler.gather(np.arange(6)).games] == ["Boxing"] * 3 + ["Pong"] * 3


@given(rows, st.integers(1, 40))
def test_a_shortened_slice_keeps_its_returns_to_go(steps, keep):
    whole = numbered_slice(*map(list, zip(*steps, strict=True)), tail_return=2.0).opened()
    keep = min(keep, len(whole))
    pieces = (whole, whole.first_rows(keep).opened())
    long, short = (
        WindowSampler([piece], Window(returns_to_go=1), BREAKOUT).gather(np.arange(keep)) for piece in pieces
    )
    assert np.array_equal(long.returns_to_go, short.returns_to_go)


def test_a_teachers_slice_knows_the_return_past_its_end():
    short, long = (
        teacher_slice("Pong", 100, 400, epsilon=1).opened(),
        teacher_slice("Pong", 500, 400, epsilon=1).opened(),
    )
    assert np.array_equal(short.frames[:], long.frames[:100])
    assert short.tail_return == long.rewards[100:400].sum() < 0
    assert np.flatnonzero(long.truncations).tolist() == [399]
    assert not long.terminals.any()


@given(st.integers(1, 3000), st.integers(0, 5))
def test_an_epoch_is_a_permutation(size, epoch):
    assert sorted(shuffled(np.arange(size), size, 0, epoch).tolist()) == list(range(size))


def test_batches_cover_each_epoch_once_in_a_new_order():
    seen = np.concatenate([batch_numbers(step, 64, 1000, 0) for step in range(32)])
    assert sorted(seen[:1000]) == sorted(seen[1000:2000]) == list(range(1000))
    assert abs(np.corrcoef(seen[:1000], seen[1000:2000])[0, 1]) < 0.1
    assert abs(np.corrcoef(seen[:1000], np.arange(1000))[0, 1]) < 0.1


def test_a_shift_is_an_edge_padded_crop_shared_by_the_stack():
    image = np.random.default_rng(0).integers(256, size=(4, 12, 12), dtype=np.uint8)
    padded = np.pad(image, ((0, 0), (4, 4), (4, 4)), mode="edge")
    crops = {padded[:, y : y + 12, x : x + 12].tobytes() for y in range(9) for x in range(9)}
    shifted = shift(torch.from_numpy(image).expand(1000, -1, -1, -1), 4, Draws((0,), range(1000), 1000, CPU), "a")
    assert {(view * 255).round().byte().numpy().tobytes() for view in shifted} == crops


def test_jitter_is_a_clipped_normal_and_draws_do_not_depend_on_the_split():
    whole = jitter(torch.ones(4000, 4, 1, 1), 0.05, Draws((0,), range(4000), 4000, CPU), "a")
    part = jitter(torch.ones(10, 4, 1, 1), 0.05, Draws((0,), range(20, 30), 4000, CPU), "a")
    assert torch.equal(whole[20:30], part)
    assert torch.equal(whole[:, 0], whole[:, 3])
    assert (whole.min().item(), whole.max().item()) == pytest.approx((0.9, 1.1))
    assert whole.std().item() == pytest.approx(0.05 * 0.96, abs=0.002)
