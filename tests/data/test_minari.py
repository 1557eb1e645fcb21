"""Data sets that the real Minari library wrote."""

import json
import shutil
from pathlib import Path

import ale_py
import cv2
import gymnasium
import h5py
import minari
import numpy as np
import pytest

from atari_pb import UserError
from tests.support.episodes import encoder, imported, plan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
gymnasium.register_envs(ale_py)
MINARI = {"layout": "minari"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "mine"))


def preprocessed(**options):
    console = gymnasium.make("ALE/Breakout-v5", frameskip=1, **options)
    return gymnasium.wrappers.AtariPreprocessing(console, noop_max=0)


def collect(env, lengths, name="play/random-v0", actions=None, **options):
    """Returns what the environment itself gave: each row's observation, action, reward and two flags."""
    collector, rng, rows = minari.DataCollector(env, **options), np.random.default_rng(0), []
    for seed, length in enumerate(lengths):
        seen, _ = collector.reset(seed=seed)
        for step in range(length):
            action = rng.choice(actions or env.action_space.n)
            after, reward, ended, _, _ = collector.step(action)
            rows.append((seen, action, reward, ended, not ended and step == length - 1))
            seen = after
            if ended:
                break
    collector.create_dataset(name)
    collector.close()
    return list(map(np.array, zip(*rows, strict=True)))


def assert_steps(piece, played):
    for key, values in zip(("actions", "rewards", "terminals", "truncations"), played[1:], strict=True):
        assert np.array_equal(getattr(piece, key), values), key


@pytest.mark.slow
def test_actions_rewards_and_episode_ends_are_in_their_rows():
    played = collect(preprocessed(), [1000, 1000, *range(2, 12)], jpeg_encoding=False)
    assert played[2].any() and played[3].sum() == 2 and played[4].sum() == 10
    piece = imported(MINARI)
    assert_steps(piece, played)
    assert np.array_equal(piece.frames, played[0])
    assert "warnings" not in piece.header["origin"]


@pytest.mark.slow
def test_jpeg_screens_as_in_the_published_sets_are_read_with_a_warning():
    played = collect(gymnasium.make("ALE/Breakout-v5", repeat_action_probability=0), [60, 3])
    piece = imported(MINARI | {"location": "mine/play/random-v0"})
    assert_steps(piece, played)
    stored = np.concatenate([each.observations[:-1] for each in minari.load_dataset("play/random-v0")])
    grey = np.rint(stored @ [0.299, 0.587, 0.114]).astype(np.uint8)
    wanted = [cv2.resize(each, (84, 84), interpolation=cv2.INTER_AREA) for each in grey]
    assert np.abs(piece.frames[:].astype(int) - wanted).max() <= 1
    assert any("JPEG" in warning for warning in piece.header["origin"]["warnings"])


@pytest.mark.slow
def test_grey_jpegs_and_stacks_and_several_data_sets_in_one_store():
    collect(preprocessed(), [20, 1], "play/a-v0")
    stacks = collect(gymnasium.wrappers.FrameStackObservation(preprocessed(), 4), [15], "play/b-v0")[0]
    collect(gymnasium.make("CartPole-v1"), [5], "other/pole-v0")
    first = [each.observations[:-1] for each in minari.load_dataset("play/a-v0")]
    assert np.array_equal(imported(MINARI).frames, np.concatenate([*first, stacks[:, -1]]))


@pytest.mark.slow
def test_the_full_action_set_and_another_frame_skip_are_known_from_the_metadata():
    env = gymnasium.make("ALE/Breakout-v5", full_action_space=True, frameskip=2)
    actions = collect(env, [12], actions=[0, 1, 3, 4])[1]
    piece = imported(MINARI)
    assert piece.actions.tolist() == [{0: 0, 1: 1, 3: 2, 4: 3}[action] for action in actions]
    assert any("frame skip is 2" in warning for warning in piece.header["origin"]["warnings"])
    with pytest.raises(UserError, match="`actions` uses a set of 18"):
        plan(MINARI | {"actions": "minimal"})


@pytest.mark.slow
def test_names_follow_the_content_and_mistakes_name_the_episode_and_the_key():
    collect(preprocessed(), [12, 12])
    data = Path("mine/play/random-v0/data")
    first, metadata = encoder(plan(MINARI)).name, json.loads((data / "metadata.json").read_text())
    shutil.copytree(data, "copy/breakout/expert-v0/data")
    Path("copy/breakout/expert-v0/data/metadata.json").write_text(json.dumps(metadata | {"env_spec": None}))
    assert encoder(plan(MINARI | {"location": "copy"})).name == first

    def set_reward(value):
        with h5py.File(data / "main_data.hdf5", "a") as file:
            file["episode_1/rewards"][3] = value

    set_reward(7)
    assert encoder(plan(MINARI)).name != first
    set_reward(np.nan)
    with pytest.raises(UserError, match=r"main_data\.hdf5, episode_1: `rewards` has nan in row 3"):
        plan(MINARI)
    (data / "main_data.hdf5").write_bytes((data / "main_data.hdf5").read_bytes()[:3000])
    with pytest.raises(UserError, match=r"main_data\.hdf5 is damaged"):
        plan(MINARI)
    (data / "metadata.json").write_text(json.dumps(metadata | {"data_format": "arrow"}))
    with pytest.raises(UserError, match="not in Minari's HDF5 format"):
        plan(MINARI)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mode": 4, "difficulty": 1}, ["mode 4", "difficulty 1", "not the maximum of two screens"]),
        ({"frameskip": (2, 5)}, ["frame skip is random", "not the maximum of two screens"]),
    ],
)
@pytest.mark.slow
def test_another_game_than_the_benchmarks_is_warned_of(options, expected):
    collect(gymnasium.make("ALE/Breakout-v5", **options), [8], jpeg_encoding=False)
    warnings = imported(MINARI).header["origin"]["warnings"]
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))
