"""The layout `npz`, and the checks on data as it comes in."""

import io
import pickle
import runpy
import tracemalloc
import zipfile
from pathlib import Path

import ale_py
import cv2
import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import AtariEnv, UserError, Window, batches, open_slice, write_slice
from atari_pb.data.episodes import Recording
from atari_pb.data.npz import LAYOUT
from atari_pb.suites import TASKS, importing
from atari_pb.suites.episode_folder import EpisodeFolder
from benchmarks import row_order
from benchmarks.datasets import GAME, write_npz
from tests.support.episodes import episode, imported, plan, save
from tests.support.studies import ROOT

FILE, GOOD = "mine/Breakout/0.npz", episode(30)
FRAMES = GOOD["observations"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(game="Breakout", actions=None):
    folder = EpisodeFolder("mine", "npz", "mine", actions, Path("results"))
    return folder.read(folder.spec(game, range(folder.rows(game))))


def stacked(frames, depth=4):
    padded = np.concatenate([np.zeros((depth - 1, *frames.shape[1:]), frames.dtype), frames])
    return np.stack([padded[first : first + len(frames)] for first in range(depth)], 1)


def test_files_are_joined_in_natural_order_and_each_ends_an_episode():
    first, second, third = episode(12, 1), episode(20, 2, ended=False), episode(15, 3)
    third["terminals"][4], third["truncations"] = True, np.arange(15) == 9
    save("mine/breakout/run2.npz", first)
    save("mine/breakout/run10.npz", second, np.savez, observations=second["observations"][:-1], infos=np.array([{}]))
    save("mine/breakout/run11.npz", third)
    Path("mine/breakout/._run2.npz").write_bytes(b"what macOS leaves on other file systems")
    piece = imported()
    assert np.array_equal(piece.frames, np.concatenate([each["observations"][:-1] for each in (first, second, third)]))
    for key in ("actions", "rewards", "terminals"):
        assert np.array_equal(getattr(piece, key), np.concatenate([each[key] for each in (first, second, third)]))
    assert np.flatnonzero(piece.truncations).tolist() == [31, 41]
    assert "warnings" not in piece.header["origin"]
    assert np.array_equal(safetensors.numpy.load_file(piece.path)["rewards"], piece.rewards)


@given(lengths=st.lists(st.integers(1, 25), min_size=1, max_size=4), data=st.data())
def test_any_range_of_rows_is_that_of_the_joined_episodes(lengths, data):
    episodes, total = [episode(rows, seed, ended=seed % 2 == 0) for seed, rows in enumerate(lengths)], sum(lengths)
    start = data.draw(st.integers(0, total - 1))
    stop, ends = data.draw(st.integers(start + 1, total)), np.cumsum(lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(importing, "_BYTES_AT_ONCE", 1)
        patch.setattr(importing, "_STEPS_AT_ONCE", 3)
        recordings = [Recording(str(number), each) for number, each in enumerate(episodes)]
        piece = importing.import_recordings(recordings, TASKS["Breakout"], range(start, stop)).opened()
    rewards = np.concatenate([each["rewards"] for each in episodes])
    assert np.array_equal(piece.frames, np.concatenate([each["observations"][:-1] for each in episodes])[start:stop])
    assert np.array_equal(piece.rewards, rewards[start:stop])
    assert np.array_equal(piece.terminals | piece.truncations, np.isin(np.arange(start, stop) + 1, ends))
    assert piece.starts_episode == (start in (0, *ends))
    assert piece.tail_return == np.sign(rewards[stop : ends[ends >= stop][0]]).sum()


FORMS = {
    "floats to 1": FRAMES / 255,
    "half floats to 1": (FRAMES / 255).astype(np.float16),
    "floats to 255": FRAMES.astype(np.float32),
    "big-endian integers": FRAMES.astype(">i4"),
    "channel first": FRAMES[:, None],
    "channel last": FRAMES[..., None],
    "stacks": stacked(FRAMES),
    "stacks of three": stacked(FRAMES, 3),
    "stacks last": np.moveaxis(stacked(FRAMES), 1, -1),
    "stacks of three last": np.moveaxis(stacked(FRAMES, 3), 1, -1),
    "a vector of one, scaled": np.moveaxis(stacked(FRAMES), 1, -1)[:, None] / np.float32(255),
    "stacks with a channel": stacked(FRAMES)[..., None],
}


@pytest.mark.parametrize("form", FORMS)
def test_frames_in_another_form_give_the_same_slice(form):
    save(FILE, GOOD, np.savez, observations=FORMS[form], actions=GOOD["actions"][:, None].astype(np.float32))
    piece = read().opened()
    assert np.array_equal(piece.frames, FRAMES[:-1])
    assert np.array_equal(piece.actions, GOOD["actions"])


@pytest.mark.parametrize("game", ["Breakout", "Carnival"])
def test_the_consoles_screens_become_the_emulators_own_grey_frames(game):
    env, colour, grey = AtariEnv(game), [], []
    env.reset(seed=0)
    for step in range(12):
        env.step(1 + step % 3)
        colour.append(env.ale.getScreenRGB())
        grey.append(env.ale.getScreenGrayscale())
    colour, wanted = np.array(colour), [cv2.resize(each, (84, 84), interpolation=cv2.INTER_AREA) for each in grey]
    for screens in (colour, np.moveaxis(colour, -1, 1), colour / 255, stacked(colour), grey, stacked(np.array(grey))):
        save(f"mine/{game}/0.npz", {"observations": screens}, np.savez)
        assert np.abs(read(game).opened().frames[:].astype(int) - wanted).max() <= 1


def changed(key, row, value):
    values = GOOD[key].astype(float)
    values[row] = value
    return {key: values}


REFUSED_BY_PLANNING = [
    ({"observations": FRAMES[:, :64, :64]}, r"`observations` is uint8 of shape \(31, 64, 64\)"),
    ({"observations": FRAMES.reshape(31, -1)}, "`observations` is uint8 of shape"),
    ({"observations": FRAMES > 9}, "`observations` is bool"),
    ({"observations": FRAMES[:28]}, "`observations` has 28 rows, and `actions` has 30"),
    ({"observations": np.concatenate([FRAMES, FRAMES[:1]])}, "`observations` has 32 rows"),
    ({"observations": np.asfortranarray(FRAMES)}, "`observations` is in Fortran order"),
    ({"observations": None, "obs": FRAMES}, "has `obs` and no `observations`"),
    ({"actions": None, "Action": GOOD["actions"]}, "has `Action` and no `actions`"),
    ({"terminals": None, "dones": GOOD["terminals"]}, "has `dones` and no `terminals`"),
    ({"terminals": None}, "has no `terminals`"),
    ({"rewards": GOOD["rewards"][:-1]}, "`rewards` has 29 rows, and `actions` has 30"),
    ({"actions": np.eye(4)[GOOD["actions"]]}, r"`actions` has the shape \(30, 4\)"),
    ({"actions": np.array(["UP"] * 30)}, "`actions` has the type <U2"),
    ({"rewards": 1.0}, r"`rewards` has the shape \(\)"),
    ({"rewards": np.zeros(0)}, r"`rewards` has the shape \(0,\)"),
    (changed("actions", 7, 4), "`actions` has 4.0 in row 7, but Breakout has actions 0 to 3.*`actions: full`"),
    (changed("actions", 7, -1), r"`actions` has -1.0 in row 7, but Breakout has actions 0 to 3.$"),
    (changed("actions", 7, 0.5), "`actions` has 0.5 in row 7"),
    (changed("rewards", 29, np.nan), "`rewards` has nan in row 29"),
    (changed("rewards", 0, 1e300), r"`rewards` has 1e\+300 in row 0"),
    (changed("terminals", 3, 2), "`terminals` has 2.0 in row 3"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSED_BY_PLANNING)
@pytest.mark.slow
def test_planning_names_the_file_and_the_key(changes, message):
    save(FILE, GOOD)
    save("mine/Breakout/1.npz", GOOD, np.savez, **changes)
    with pytest.raises(UserError, match=rf"^mine/Breakout/1\.npz.*{message}"):
        plan()


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (FRAMES / 127.5 - 1, "from -1 to 1"),
        (FRAMES / 64, "from 0 to 3.98"),
        (FRAMES.astype(int) * 4, "from 0 to 1020"),
        (np.where(FRAMES == 0, np.nan, FRAMES), "from nan"),
        (np.concatenate([FRAMES[:16] / 255, FRAMES[16:]]), "another scale before"),
        (stacked(FRAMES)[:, ::-1], "newest frame first"),
        (np.stack([FRAMES, FRAMES // 2, FRAMES // 3], -1), "not stacks of consecutive frames"),
    ],
)
def test_frames_that_could_be_misread_are_refused(observations, message, monkeypatch):
    monkeypatch.setattr(importing, "_BYTES_AT_ONCE", 1)
    save(FILE, GOOD, np.savez, observations=observations)
    with pytest.raises(UserError, match=f"^{FILE}: `observations` .*{message}"):
        read()


class LeavesATrace:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_nothing_is_unpickled():
    save(FILE, GOOD, rewards=np.array([LeavesATrace()] * 30))
    with pytest.raises(UserError, match=f"{FILE}: `rewards` has the type object. Nothing is unpickled"):
        plan()
    Path(FILE).write_bytes(pickle.dumps(LeavesATrace()))
    with pytest.raises(UserError, match=f"{FILE} is damaged"):
        plan()
    assert not Path("unpickled").exists()


def test_damage_is_noticed():
    save(FILE, GOOD, np.savez)
    content = bytearray(whole := Path(FILE).read_bytes())
    content[50_000] ^= 1
    for broken in (content, whole[:100_000], b""):
        Path(FILE).write_bytes(broken)
        with pytest.raises(UserError, match=f"{FILE}.* is damaged"):
            read()
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (10**8, 84, 84)})
    with zipfile.ZipFile(FILE, "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    with pytest.raises(UserError, match="do not fit the shape"):
        read()


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"observations": FRAMES[[0] * 31]}, f"the frames are frozen in {FILE}"),
        ({"actions": np.full(30, 2)}, "every action is 2"),
        ({"rewards": np.zeros(30)}, "every reward is zero"),
    ],
)
def test_doubtful_data_is_read_with_a_warning_that_write_slice_gives_too(changes, warning):
    save(FILE, GOOD, **changes)
    assert read().origin["warnings"] == [warning]
    written = open_slice(write_slice("a.slice", "Breakout", *(GOOD | changes).values()))
    assert written.header["origin"]["warnings"] == [warning.replace(FILE, "write_slice")]


@pytest.mark.parametrize("frames", [FRAMES * 0, (FRAMES / 255).astype(np.uint8)])
def test_data_that_is_all_black_is_refused(frames):
    save(FILE, GOOD, observations=frames)
    with pytest.raises(UserError, match=f"all frames are black in {FILE}"):
        read()


def test_one_black_file_among_good_ones_is_named_and_one_without_rewards_is_not():
    save(FILE, GOOD, rewards=np.zeros(30))
    save("mine/Breakout/1.npz", GOOD, observations=FRAMES * 0)
    save("mine/Breakout/2.npz", GOOD)
    assert read().origin["warnings"] == ["most frames are black in mine/Breakout/1.npz"]


def test_actions_of_the_full_set_become_those_that_play_the_same_game():
    gymnasium.register_envs(ale_py)
    full = np.random.default_rng(0).choice([0, 1, 3, 4, 11, 12], 60)
    save("mine/Pong/0.npz", episode(60), actions=full)
    writer = read("Pong", "full")
    assert "warnings" not in writer.origin
    memories = []
    for actions, is_full in ((full, True), (writer.opened().actions, False)):
        env = gymnasium.make("ALE/Pong-v5", full_action_space=is_full, obs_type="ram")
        env.reset(seed=0)
        memories.append([env.step(action)[0] for action in actions])
    assert np.array_equal(*memories)

    save(FILE, episode(18), actions=np.arange(18))
    writer = read("Breakout", "full")
    assert writer.opened().actions.tolist() == [0, 1, 0, 2, 3, 0, 2, 3, 2, 3, 1, 2, 3, 1, 2, 3, 2, 3]
    assert "not in Breakout's minimal set" in writer.origin["warnings"][0]


def test_a_slice_of_video_gives_out_no_actions_or_rewards():
    path = write_slice("video.slice", "Breakout", FRAMES, None, None, np.zeros(31))
    assert next(batches(path, Window(stacks=(0, 3)), 2)).frames.shape == (2, 7, 84, 84)
    for window in (Window(actions=1), Window(rewards=1), Window(returns_to_go=1), Window(n_step=1)):
        with pytest.raises(UserError, match="has no " + ("actions" if window.actions else "rewards")):
            batches(path, window, 2)
    with pytest.raises(UserError, match="has no actions"):
        _ = open_slice(path).actions


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "datasets.mine.location is mine, and there is no such folder"),
        (["mine/0.npz"], "Give each game a folder"),
        (["mine/Brekout/0.npz"], "mine/Brekout must be named after its game.*Breakout"),
        (["mine/Breakout/0.npz", "mine/Breakout-v5/0.npz"], "both hold Breakout"),
        (["mine/Pong/0.npz"], r"Set games.pretrain to \[Pong\]"),
    ],
)
def test_a_folder_that_is_laid_out_otherwise_is_explained(files, message):
    for name in files:
        save(name, GOOD)
    with pytest.raises(UserError, match=message):
        plan()


@pytest.mark.slow
def test_memory_does_not_grow_with_a_compressed_file():
    peaks, noise = [], np.random.default_rng(0).integers(256, size=(100, 84, 84), dtype=np.uint8)
    for rows in (1500, 6000):  # noise does not compress: these are 11 and 42 MB, in the file and in the slice
        write_npz(Path(f"{rows}/mine"), noise, rows)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(str(rows))
            tracemalloc.start()
            read(GAME).save(Path("all.slice"))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 3e6
    assert np.array_equal(open_slice("6000/all.slice").frames[5900:], noise)


def test_the_example_records_what_the_emulator_plays_again():
    runpy.run_path(ROOT / "examples" / "record_npz.py")["record"](Path("mine"), "Breakout", 300, seed=3)
    piece, env = imported(), AtariEnv("Breakout")
    stack, _ = env.reset(seed=3)
    first = piece.episodes()[0]
    assert len(piece) == 300 and len(piece.episodes()) > 1
    for row in first:
        assert np.array_equal(piece.frames[row], stack[-1])
        stack, reward, ended, _, _ = env.step(piece.actions[row])
        assert (reward, ended) == (piece.rewards[row], piece.terminals[row])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mine/Breakout/run2/0.npz", {}, "run2/0.npz is in a subfolder"),
        ("mine/Boxing/run2/0.npz", {}, "run2/0.npz is in a subfolder"),
        (FILE, {"terminals": np.arange(30) != 29}, "set in nearly every row"),
        (FILE, {"is_first": np.arange(30) == 0}, "unclear whether an action led to its row's frame"),
        (FILE, {"is_first": np.arange(30) == 0, "image": FRAMES, "stepid": np.arange(30)}, "DreamerV3"),
    ],
)
def test_rows_that_would_be_lost_or_misread_are_refused(name, changes, message):
    save(FILE, GOOD)
    save(name, GOOD, **changes)
    with pytest.raises(UserError, match=message):
        read()


def test_a_hidden_folders_files_make_no_game():
    save(FILE, GOOD)
    save("mine/Boxing/.ipynb_checkpoints/0.npz", GOOD)
    assert list(LAYOUT.files(Path("mine"), str)) == ["Breakout"]


def test_is_last_ends_an_episode():
    save(FILE, {key: GOOD[key] for key in GOOD if key != "truncations"}, is_last=np.arange(30) == 19)
    assert np.flatnonzero(read().opened().truncations).tolist() == [19]


@pytest.mark.parametrize("one_hot", [True, False])
def test_dreamers_rows_are_moved_beside_the_frames_that_they_followed(one_hot):
    actions, rows = np.array([0, 1, 2, 3, 0, 3, 1]), np.arange(7)
    arrays = {"image": FRAMES[:7], "reward": 10.0 * rows, "is_terminal": rows == 3}
    arrays |= {"is_first": np.isin(rows, [0, 4]), "is_last": np.isin(rows, [3, 6])}
    save(FILE, arrays, action=np.eye(4)[actions] * ~arrays["is_first"][:, None] if one_hot else actions)
    piece = read().opened()
    assert np.array_equal(piece.frames, FRAMES[[0, 1, 2, 4, 5]])
    assert (piece.actions.tolist(), piece.rewards.tolist()) == ([1, 2, 3, 3, 1], [10, 20, 30, 50, 60])
    assert (piece.terminals.tolist(), piece.truncations.tolist()) == ([0, 0, 1, 0, 0], [0, 0, 0, 0, 1])


def test_colour_frames_in_a_short_file_do_not_pass_for_stacks():
    save(FILE, episode(4), observations=np.stack([FRAMES[:4], FRAMES[4:8], FRAMES[8:12]], -1))
    with pytest.raises(UserError, match="may be in colour"):
        read()


@pytest.mark.parametrize("game", ["Breakout", "Hero"])
@pytest.mark.slow
def test_rows_out_of_order_are_warned_of_and_a_flickering_game_is_not(game):
    found = {name: " ".join(row_order.warnings(game, rows)) for name, rows in row_order.versions(game, 1200)}
    assert found["sound"] == "" and "a row late" in found["late"]
    assert "do not follow each other" in found["shuffled"] and "interleaved" in found["interleaved"]


@pytest.mark.slow
def test_the_false_step_of_an_autoreset_is_warned_of():
    env, rows, ended = AtariEnv("Breakout"), [], False
    stack, _ = env.reset(seed=0)
    for step in range(450):
        action, frame = step % 4, stack[-1]
        stack, reward, ended = (env.reset()[0], 0, False) if ended else env.step(action)[:3]
        rows.append((frame, action, reward, ended))
    piece = open_slice(write_slice("mine.slice", "Breakout", *zip(*rows, strict=True)))
    assert any("autoreset" in warning for warning in piece.header["origin"]["warnings"])
