import os
from pathlib import Path

import numpy as np
import pytest

from atari_pb import AtariEnv, open_slice
from atari_pb.data.slice_file import SliceWriter, Transitions
from atari_pb.suites.atari.realign import realign
from atari_pb.suites.atari.verify import verify
from atari_pb.training.learner import Learner
from atari_pb.training.pretrain import train
from tests.support import mirrors
from tests.support.studies import cli, cpu, teacher_slice, trial

SHARD = os.environ.get("ATARI_PB_ASTERIX_SHARD")


@pytest.fixture(scope="module")
def honest():
    return teacher_slice("Breakout", 260, max_steps=400).opened()


def with_rewards(piece, rewards):
    return piece.first_rows(len(piece), rewards)


@pytest.mark.parametrize("early_by", [0, 1, -1])
@pytest.mark.slow
def test_a_shift_of_the_rewards_is_found_and_undone(honest, early_by):
    shifted = with_rewards(honest, np.roll(honest.rewards, -early_by))
    verdict = verify(shifted.opened())
    assert (verdict.matched, verdict.frames_match, verdict.early_by) == (260, True, early_by)
    mended = realign(shifted)
    assert np.array_equal(mended.opened().rewards, honest.rewards)
    assert mended.origin["rewards"] == ("corrected" if early_by else "aligned")


def test_rewards_that_prove_nothing_are_left_with_a_warning(honest, capsys):
    rewards = np.roll(honest.rewards, 7)
    left = realign(with_rewards(honest, rewards))
    assert np.array_equal(left.opened().rewards, rewards)
    assert left.origin["rewards"] == "unproven"
    assert "warning" in capsys.readouterr().err


def test_frames_of_other_actions_do_not_match(honest, tmp_path, capsys):
    actions = honest.actions.copy()
    actions[50:] = 2
    mirrors.write_rl_unplugged(tmp_path, [mirrors.Episode(honest.frames[:], actions, honest.rewards)])
    with pytest.raises(SystemExit, match="1"):
        cli("verify", mirrors.shard_file(tmp_path))
    assert "differ from the emulator at step 5" in capsys.readouterr().out


def later_episode(game, steps, earlier_steps):
    env, rng, writer = AtariEnv(game), np.random.default_rng(2), SliceWriter(game)
    env.reset(seed=1)
    for _ in range(earlier_steps):
        if env.step(rng.choice(env.actions))[2]:
            break
    stack, _ = env.reset()
    for action in np.repeat(rng.choice(env.actions, steps // 4), 4):
        frame, (stack, reward, *_) = stack[-1], env.step(action)
        writer.add(Transitions(frame[None], *(np.array([value]) for value in (action, reward, False, False))))
    return writer.opened()


@pytest.mark.parametrize(
    ("game", "earlier_steps"), [("BeamRider", 151), ("IceHockey", 151), ("TimePilot", 60), ("YarsRevenge", 25)]
)
@pytest.mark.slow
def test_a_later_episode_of_a_console_is_followed(game, earlier_steps, monkeypatch):
    piece = later_episode(game, 40, earlier_steps)
    assert verify(piece).frames_match
    monkeypatch.setattr("atari_pb.suites.atari.verify.episode_starts", lambda ale, game: [ale.reset_game()])
    assert not verify(piece).frames_match, "this episode starts as a first one does"


def test_a_search_that_dropped_guesses_does_not_blame_the_data(monkeypatch):
    monkeypatch.setattr("atari_pb.suites.atari.verify._MOST_GUESSES", 1)
    assert "or the search lost track" in verify(later_episode("Enduro", 120, 0)).describe_frames()


@pytest.mark.skipif(not SHARD, reason="ATARI_PB_ASTERIX_SHARD does not name TensorFlow Datasets' Asterix sample")
def test_the_real_asterix_shard(tmp_path, capsys):
    mirrors.shard_file(tmp_path, "Asterix", 1, 0).parent.mkdir()
    mirrors.shard_file(tmp_path, "Asterix", 1, 0).write_bytes(Path(SHARD).read_bytes())
    place = ["--game", "Asterix", "--run", 1, "--checkpoint", 0, "--layout", "rl_unplugged"]
    cli("slice", "--source", tmp_path, *place, "--rows", 1693, "--out", tmp_path / "a.slice")
    piece = open_slice(tmp_path / "a.slice")
    assert [len(episode) for episode in piece.episodes()] == [1093, 600]
    cli("verify", tmp_path / "a.slice")
    printed = capsys.readouterr().out
    assert "all 1,693 match" in printed
    assert "one step early" in printed

    spec = trial("bc", batch_size=32)
    spec = spec.model_copy(update={"training": spec.training.model_copy(update={"epochs": 3})})
    history = train(Learner(spec, [piece], cpu()), [piece], checks=3)
    assert history[-1]["held_out_loss"] < history[0]["held_out_loss"] < np.log(9)
