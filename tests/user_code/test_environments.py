"""Environments of a user's own, games beyond the 65, and Atari 100k."""

import shutil
from collections import Counter

import gymnasium
import numpy as np
import pytest
from ale_py import ALEInterface, roms

import atari_pb
from atari_pb import UserError
from atari_pb.config.loading import read_yaml
from atari_pb.cost.plan import describe
from atari_pb.errors import Interrupted
from atari_pb.report.reports import Reports
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.environments import Environment
from atari_pb.suites import DEFAULT_OBSERVATIONS, OWN_SUITES, TASKS
from atari_pb.suites.atari.games import ALL_GAMES, GAMES
from atari_pb.training.resume import Resume
from atari_pb.user_code.environment_trial import trial
from atari_pb.user_code.gymnasium_env import OwnEnv
from atari_pb.user_code.hashing import code_hash
from tests.support.jobs import make_here, workflow
from tests.support.studies import ONE_RUN, ROOT, Project, cli, read_csv, study

pytestmark = pytest.mark.usefixtures("quick_starts")

FILE = ROOT / "tests" / "toys" / "environments.py"
ONLINE = {"methods": ["random"], "scenarios": ["online_ppo"], "games": {"finetune": ["lamp"]}}
ATARI_100K = read_yaml(ROOT / "configs" / "atari100k.yaml")


@pytest.fixture(autouse=True)
def forgotten():
    yield
    for name in list(OWN_SUITES):
        del OWN_SUITES[name], TASKS[name]


def lamp(file=FILE, entry=None, **arguments):
    return {"make": f"{file}:make", "arguments": arguments, **(entry or {})}


def tried(entry=None, steps=30, **arguments):
    entry = Environment(**lamp(entry=entry, **arguments))
    return trial(FILE, "lamp", entry, code_hash(FILE), entry.observations(DEFAULT_OBSERVATIONS), steps)


@pytest.mark.parametrize(
    "look", ["rgb", "grey", "channels first", "floats", "floats255", "floats255, said to end at 1", "dict", "state"]
)
def test_every_kind_of_picture_gives_the_same_stacks(look):
    found = tried(look=look)
    assert (found.error, found.tried.repeats, found.lengths) == (None, True, [10, 10, 10])
    env = OwnEnv("lamp", found.tried, 100)
    stack, _ = env.reset(seed=3)
    assert stack.shape == (4, 84, 84) and not stack[:3].any()
    for _ in range(8):
        side = int(stack[-1, 0, -1] > 0)
        assert (stack[-1, :, 42 * side : 42 * side + 42] == 200).all() and stack[-1].mean() == 100
        before, (stack, reward, *_) = stack, env.step(side)
        assert reward == 1 and np.array_equal(stack[:3], before[1:])


def test_an_entry_sets_the_size_stack_repeat_and_length():
    found = tried({"size": [10, 16], "stack": 2, "colour": True, "action_repeat": 4}, continuous=True)
    assert found.lengths[0] == 3  # 4, 4 and 2 of its own steps
    env = OwnEnv("lamp", found.tried, 2)
    assert env.reset(seed=0)[0].shape == (6, 10, 16)
    # The toy asserts that each action is inside its own box, which goes from 10 to 20.
    assert [env.step(np.float32([end]))[2:4] for end in (-1, 1)] == [(False, False), (False, True)]


def test_cartpole_scores_what_gymnasium_does():
    entry = Environment(id="CartPole-v1")
    env = OwnEnv("cart", trial(None, "cart", entry, "", DEFAULT_OBSERVATIONS, 5).tried, 500)
    plain = gymnasium.make("CartPole-v1")
    env.reset(seed=7)
    plain.reset(seed=int(gymnasium.utils.seeding.np_random(7)[0].integers(2**31)))
    over = False
    while not over:
        stack, reward, over, *_ = env.step(1)
        assert (reward, over) == plain.step(1)[1:3]
    assert (stack[-1] != stack[0]).any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"fault": "raises"}, "lamp failed in step 3 of an episode: KeyError: 'the bulb'"),
        ({"fault": "hangs"}, "no answer in 0.3 seconds"),
        ({"fault": "shrinks"}, "changed its shape from (20, 30, 3) to (19, 30, 3)"),
        ({"fault": "nan"}, "a reward of nan"),
        ({"fault": "brightens", "look": "floats", "at": 25}, "pixels go from 0 to 200"),
    ],
)
def test_a_fault_in_play_is_named(arguments, words):
    assert words in tried({"timeout_seconds": 0.3}, **arguments).error


@pytest.mark.parametrize(
    ("entry", "arguments", "words"),
    [
        ({}, {"look": "two pictures"}, "Set `key` to one of map, view"),
        ({"key": "veiw"}, {"look": "dict"}, "Did you mean 'view'"),
        ({}, {"look": "state", "fault": "no picture"}, "neither its observations nor its render"),
        ({}, {"colour": 1}, "unexpected keyword argument 'colour'"),
    ],
)
def test_an_environment_that_cannot_start_is_refused(entry, arguments, words):
    with pytest.raises(UserError, match=f"lamp failed in its start.*{words}"):
        tried(entry, **arguments)


@pytest.mark.parametrize("fault", ["unseeded", "global seed"])
def test_episodes_that_do_not_repeat_side_by_side_are_noticed(fault):
    assert not tried(fault=fault).tried.repeats


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"environments": {"pong": {"id": "CartPole-v1"}}}, "the name pong is taken"),
        ({"environments": {"lamp": {}}}, "needs either"),
        ({"environments": {"lamp": lamp(entry={"normalisers": [3, 1]})}}, "a higher one"),
        ({"games": {"finetune": ["CartPole-v1"]}}, "needs an entry in `environments`"),
        ({"environments": {"lamp": lamp()}, "games": {"finetune": ["lamb"]}}, "Did you mean 'lamp'"),
    ],
)
def test_mistakes_in_the_settings(overrides, words):
    with pytest.raises(UserError, match=words):
        study(**overrides)


@pytest.mark.slow
def test_check_reports_each_finding(capsys):
    def checked(*arguments):
        with pytest.raises(SystemExit) as stopped:
            cli("check", *arguments)
        return stopped.value.code, capsys.readouterr().out

    failed, printed = checked(f"{FILE}:make")
    assert not failed and "a seed repeats" in printed and "last 10 to 10 steps" in printed
    failed, printed = checked(f"{FILE}:make", "--set", "arguments={fault: unseeded, length: 0}")
    assert not failed and "does not repeat" in printed and "no episode ended" in printed
    failed, printed = checked(
        "lamp", "--config", f"environments={{lamp: {{make: '{FILE}:make', arguments: {{fault: raises}}}}}}"
    )
    assert failed and "FAIL  The environment lamp failed in step 3" in printed


@pytest.mark.slow
def test_an_environment_is_known_by_its_content(tmp_path):
    def name(file, **entry):
        planned = workflow(tmp_path / "results", **ONLINE, environments={"lamp": lamp(file, entry)}).study
        return planned.runs[0].job.name

    (data := tmp_path / "length.txt").write_text("10")
    source = FILE.read_text().replace("Lamp(**arguments)", f"Lamp(length=int(open({str(data)!r}).read()))")
    (file := tmp_path / "one.py").write_text(source)
    (moved := tmp_path / "moved.py").write_text(f"{source}# a comment\n")
    first = name(file)
    assert name(moved, normalisers=[0, 5], timeout_seconds=9) == first
    others = [name(file, action_repeat=2), name(file, stack=2), name(file, max_steps=7)]
    data.write_text("11")
    others.append(name(file))
    data.write_text("10")
    assert name(file) == first
    file.write_text(source.replace("the bulb", "the wire"))
    assert len({first, *others, name(file)}) == 6


@pytest.mark.parametrize(("scenario", "at"), [("online_rl", 65), ("online_ppo", 128), ("online_sac", 35)])
@pytest.mark.slow
def test_a_run_whose_episodes_do_not_repeat_resumes_from_a_new_one(tmp_path, monkeypatch, capsys, scenario, at):
    entry = lamp(fault="unseeded", continuous=scenario == "online_sac")
    flow = workflow(tmp_path, **ONLINE | {"scenarios": [scenario]}, environments={"lamp": entry})
    job, save_if_due = flow.study.runs[0].job, Resume.save_if_due

    def stopping(resume, step, state):
        resume.stop_signal = 15 * (step == at)
        save_if_due(resume, step, state)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "save_if_due", stopping)
        make_here(flow, job)
    assert read_run(make_here(flow, job))["episodes"][0]["length"] == 10
    printed = capsys.readouterr().err
    assert f"resuming from step {at}" in printed and "resumes with a new one" in printed


@pytest.mark.slow
def test_it_is_recorded_pretrained_on_cloned_reported_and_watched(tmp_path, monkeypatch):
    shutil.copy(FILE, tmp_path / "mine.py")
    config = {
        "methods": ["random", "atc"],
        "seeds": [0, 1, 2],
        "games": {"pretrain": ["lamp"], "finetune": ["lamp", "scaled"]},
        "environments": {"lamp": lamp("mine.py"), "scaled": lamp("mine.py", {"normalisers": [5, 10]}, look="state")},
        "datasets": {"expert_play": {"policy": "mine.py:player"}},
        "data": {"origin": {"other": "expert_play"}},
        "offline_bc": {"epochs": 10, "lr": 0.01},
        "play": {"episodes": 10},
    }
    printed = (project := Project(tmp_path, ONE_RUN | config)).run()
    assert "Raw scores in tasks without normalisers" in printed
    scores = read_csv(project.results / "tables" / "scores.csv")
    assert {(row["game"], row["normalized"] == "") for row in scores} == {("lamp", True), ("scaled", False)}
    assert all(
        float(row["normalized"]) == pytest.approx(float(row["score"]) / 5 - 1) for row in scores if row["normalized"]
    )
    assert {(row["games"], row["missing"]) for row in read_csv(project.results / "tables" / "summary.csv")} == {
        ("1", "0")
    }
    raw = [row for row in read_csv(project.results / "tables" / "raw_scores.csv") if row["game"] == "lamp"]
    assert len(raw) == 2 and all(float(row["score"]) > 9 > 6 > float(row["random_agent"]) > 4 for row in raw)
    assert "partial" not in (project.results / "report.html").read_text().partition("<nav>")[0].partition("<body>")[2]
    monkeypatch.chdir(tmp_path)
    cli("watch", scores[0]["file"], "--out", "film.gif")  # which checks the score against the environment
    stack = np.zeros((4, 84, 84), np.uint8)
    stack[:, :, 42:] = 200
    assert atari_pb.load_policy(scores[0]["file"])(stack) == 1


@pytest.mark.slow
def test_a_faulty_environment_fails_alone(tmp_path):
    environments = {
        "lamp": lamp(),
        "dial": lamp(continuous=True),
        "raises": lamp(fault="raises"),
        "hangs": lamp(entry={"timeout_seconds": 1}, fault="hangs", at=150),
    }
    changes = {"scenarios": ["online_ppo", "online_sac"], "games": {"finetune": list(environments)}}
    project = Project(tmp_path, ONE_RUN | ONLINE | changes | {"environments": environments})
    result = project.attempt()
    assert result.returncode and "The environment raises failed" in result.stdout
    assert "The environment hangs failed" in result.stdout
    finished = {path.parts[-3:-1] for path in project.results.glob("runs/*/*/*.json")}
    assert finished == {("online_ppo", "lamp"), ("online_sac", "dial")}


@pytest.mark.slow
def test_evaluate_fits_the_pictures_to_the_encoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {"scale": "test", "environments": {"lamp": lamp(entry={"size": 48, "stack": 2, "colour": True})}}
    data = {"datasets": {"d": {"policy": f"{FILE}:player"}}, "data": {"origin": {"lamp": "d"}}}
    encoder = atari_pb.pretrain("bc", **small, **data, games={"pretrain": ["lamp"], "finetune": ["lamp"]})
    plain = {"scale": "test", "environments": {"lamp": lamp()}, "baselines": ["random"]}
    result = atari_pb.evaluate(encoder, games=["lamp"], scenario="online_rl", **plain)
    assert TASKS["lamp"].observations.shape == (6, 48, 48)
    assert len(result.raw_scores) == 2 and result.ranking.empty and "random_agent" in repr(result)
    assert result.scores["seen_in_pretraining"].tolist() == [True]
    assert result.plot().axes[0].get_title() == "Online RL, lamp"


# ---- more of Atari


@pytest.mark.slow
def test_every_game_of_ale_py_for_one_player_is_known():
    by_rom = {game.rom: game for game in ALL_GAMES.values()}
    assert set(by_rom) == {rom for rom in roms.get_all_rom_ids() if ALEInterface.isSupportedROM(roms.get_rom_path(rom))}
    for rom in (rom for rom in by_rom if by_rom[rom].name not in GAMES):
        (ale := ALEInterface()).loadROM(roms.get_rom_path(rom))
        assert len(ale.getMinimalActionSet()) == by_rom[rom].actions.count


def test_a_game_beyond_the_benchmark_needs_no_entry():
    def planned(scenario, **overrides):
        found = study(
            **ONE_RUN
            | {"methods": ["random"], "scenarios": [scenario], "games": {"finetune": ["ALE/Defender-v5"]}}
            | overrides
        )
        return next(iter(found.normalisers.values())), {job.rule for job in found.jobs.values()}

    assert planned("online_rl")[0].source == "none" and "train_player" not in planned("online_rl")[1]
    assert planned("offline_bc")[0].source == "open" and "train_player" in planned("offline_bc")[1]
    assert planned("online_rl", report={"normalisers": "human"})[0].scores == (2874.5, 18688.9)


def test_atari_100k_is_26_games_of_100000_steps_and_needs_no_data():
    planned = Reports(study(**ATARI_100K)).study
    assert Counter(job.rule for job in planned.jobs.values()) == {"online_rl": 26 * 5, "initialise": 1}
    assert {(run.job.spec.training.steps, run.job.spec.emulator.preset) for run in planned.runs} == {
        (100_000, "atari100k")
    }
    assert "Downloads: none." in describe(planned, timing=False)


@pytest.mark.slow
def test_atari_100k_in_miniature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = atari_pb.evaluate(
        "bc",
        configfile="configs/atari100k.yaml",
        scale="test",
        games=["Breakout", "Pong"],
        seeds=[0],
        online_rl={"steps": 80, "replay_size": 100},
        emulator={"max_steps": 100},
        play={"episodes": 1},
    )
    scores = result.scores.set_index("game")["score"]
    by_hand = [(scores["Breakout"] - 1.7) / (30.5 - 1.7), (scores["Pong"] + 20.7) / (14.6 + 20.7)]
    rows = result.human_normalised.set_index("method")
    assert rows.loc["bc", ["mean", "median"]].tolist() == pytest.approx([np.mean(by_hand)] * 2)
    assert rows["seen_in_pretraining"].to_dict() == {"bc": "Breakout", "random": "none"}
    assert "Human-normalised" in repr(result)
