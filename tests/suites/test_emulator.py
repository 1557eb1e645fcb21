import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from atari_pb import AtariEnv, UserError
from atari_pb.scenarios.evaluator import Evaluator, episode_seeds, mean_score
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.suites.atari.console import rom_path
from atari_pb.suites.atari.games import GAMES, TAUGHT_GAMES, find_game
from atari_pb.suites.atari.teachers import TEACHERS


def rollout(env, seed, steps=60):
    rng = np.random.default_rng(0)
    return np.stack([env.reset(seed=seed)[0], *(env.step(rng.choice(env.actions))[0] for _ in range(steps))])


@pytest.mark.parametrize(("game", "preset"), [("Pong", "dopamine"), ("Othello", "atari_pb")])
@pytest.mark.slow
def test_passes_gymnasiums_checker(game, preset):
    check_env(AtariEnv(game, preset, render_mode="rgb_array"), skip_render_check=True)


@pytest.mark.parametrize("game", ["Breakout", "MsPacman", "AirRaid"])
@pytest.mark.slow
def test_dopamine_preset_equals_gymnasiums_preprocessing(game):
    gymnasium.register_envs(ale_py)
    base = gymnasium.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0.25)
    theirs = FrameStackObservation(AtariPreprocessing(base, noop_max=0), 4, padding_type="zero")
    ours, rng = AtariEnv(game, "dopamine"), np.random.default_rng(0)
    assert np.array_equal(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    for _ in range(300):
        action = int(rng.integers(ours.action_space.n))
        mine, other = ours.step(action), theirs.step(action)
        assert mine[1:3] == other[1:3]
        if mine[2]:  # Gymnasium shows a stale frame after game over
            break
        assert np.array_equal(mine[0], other[0])


@pytest.mark.parametrize("preset", ["dopamine", "atari_pb"])
def test_one_seed_repeats_an_episode(preset):
    env = AtariEnv("Boxing", preset)
    first, other, again = rollout(env, 1), rollout(env, 2), rollout(env, 1)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_runs_share_no_episode_seeds():
    emulators = [EmulatorSpec(game=game, preset="dopamine", max_steps=1) for game in ("Pong", "Boxing")]
    seeds = [
        seed
        for emulator in emulators
        for run in [(scenario, seed) for scenario in ("offline_bc", "online_rl") for seed in range(3)]
        for seed in episode_seeds(emulator, run, 100)
    ]
    assert len(set(seeds)) == 1200


@pytest.mark.slow
def test_all_games_load_with_the_catalogues_actions_and_modes():
    assert [sum(game.distribution == name for game in GAMES.values()) for name in ("id", "near_ood", "far_ood")] == [
        50,
        10,
        5,
    ]
    assert sum(game.changed_mode is not None for game in GAMES.values()) == 19
    for game in GAMES.values():
        env = AtariEnv(game.name, mode=game.changed_mode)
        env.reset(seed=0)
        assert len(env.ale.getMinimalActionSet()) == game.actions.count


def test_a_mode_is_an_index_into_the_list_of_modes():
    env = AtariEnv("Breakout", mode=7)
    env.reset(seed=0)
    assert env.ale.cloneState().getCurrentMode() == 28
    with pytest.raises(UserError, match="no mode 3"):
        AtariEnv("Krull", mode=3).reset()


def test_the_step_limit_cuts_off_and_does_not_end():
    env = AtariEnv("Pong", max_steps=3)
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


@pytest.mark.parametrize(("preset", "cleared"), [("atari_pb", True), ("dopamine", False)])
def test_only_the_papers_preset_clears_the_stack_on_a_lost_life(preset, cleared):
    env = AtariEnv("Breakout", preset)
    env.reset(seed=0)
    stack = next(step[0] for step in (env.step(1) for _ in range(200)) if step[4]["life_lost"])
    assert stack[3].any()
    assert (not stack[:3].any()) == cleared


def test_the_papers_preset_removes_noop_but_keeps_the_indices():
    env = AtariEnv("BasicMath", "atari_pb")
    env.reset(seed=0)
    assert env.actions == range(1, 6)
    with pytest.raises(ValueError, match="1 to 5"):
        env.step(0)


@pytest.mark.parametrize(
    "spelling", ["MsPacman", "ms_pacman", "Ms. Pac-Man", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"]
)
def test_games_are_found_by_any_spelling(spelling):
    assert find_game(spelling).name == "MsPacman"


def test_a_rom_folder_is_preferred_and_checked(tmp_path):
    # Like the data set's older ROMs, this one has a hash that ALE does not know.
    rom = rom_path(GAMES["Pong"]).read_bytes()
    (tmp_path / "pong.bin").write_bytes(rom[:-6] + bytes([rom[-6] ^ 1]) + rom[-5:])
    assert AtariEnv("Pong", roms=tmp_path).reset(seed=0)[0].any()
    (tmp_path / "boxing.bin").write_bytes(b"not a ROM")
    assert AtariEnv("Pong", roms=tmp_path).rom == tmp_path / "pong.bin"
    assert AtariEnv("Alien", roms=tmp_path).rom == rom_path(GAMES["Alien"])
    with pytest.raises(UserError, match=r"boxing\.bin"):
        AtariEnv("Boxing", roms=tmp_path)


@pytest.mark.parametrize("game", TAUGHT_GAMES)
@pytest.mark.slow
def test_teachers_play_clearly_better_than_random(game):
    steps, episodes = (1800, 3) if game in ("Boxing", "HumanCannonball") else (600, 2)
    emulator = EmulatorSpec(game=game, preset="dopamine", max_steps=steps)

    evaluator = Evaluator(emulator, Play(episodes=episodes, epsilon=0.001), "test")

    def teacher(stacks, running, *_):
        return [TEACHERS[game](evaluator.envs[number].ale) for number in running]

    taught, random = (mean_score(evaluator.play(teacher, epsilon)) for epsilon in (None, 1))
    assert taught >= random + 4


@pytest.mark.slow
def test_the_atc_preset_waits_and_serves():
    """In Breakout no ball comes until FIRE is pressed."""
    served, starts = {}, set()
    for preset in ("atc", "dopamine"):
        env = AtariEnv("Breakout", preset)
        env.reset(seed=0)
        served[preset] = any(env.step(0)[4]["life_lost"] for _ in range(60))
    assert served == {"atc": True, "dopamine": False}
    env = AtariEnv("Breakout", "atc")
    env.reset(seed=0)
    for _ in range(200):
        env.reset()
        starts.add(env.ale.getEpisodeFrameNumber() - 4)
    assert (min(starts), max(starts), env.ale.getFloat("repeat_action_probability")) == (0, 30, 0.25)
