"""What the agent sees of a user's environment, and what is refused as ambiguous."""

import sys
from collections import Counter
from copy import deepcopy
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from hypothesis import given, settings
from hypothesis import strategies as st

from atari_pb import UserError
from atari_pb.scenarios.evaluator import Evaluator
from atari_pb.specs.environments import Environment, Tried
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.specs.task import Observations
from atari_pb.study import environments as planning
from atari_pb.suites import OWN_SUITES, TASKS
from atari_pb.user_code import asking, environment_trial
from atari_pb.user_code.environments import register
from atari_pb.user_code.gymnasium_env import OwnEnv
from tests.support.jobs import workflow

pytestmark = pytest.mark.usefixtures("quick_starts")

HEIGHT, WIDTH, SPECTATOR = 10, 12, 77
AS_IT_IS = Observations(stack=1, channels=3, height=HEIGHT, width=WIDTH, padding="repeat")
EMULATOR = EmulatorSpec(game="own", preset="", max_steps=50)


@pytest.fixture(autouse=True)
def forgotten():
    yield
    gymnasium.registry.pop("Own-v0", None)
    for name in list(OWN_SUITES):
        del OWN_SUITES[name], TASKS[name]


def space_of(value):
    if isinstance(value, dict | tuple):
        parts = {key: space_of(part) for key, part in (value.items() if isinstance(value, dict) else enumerate(value))}
        return spaces.Dict(parts) if isinstance(value, dict) else spaces.Tuple(parts.values())
    return spaces.Box(0, 255 if value.dtype == np.uint8 else 1, value.shape, value.dtype)


class Camera(gymnasium.Env):
    """Random RGB frames, which `show` turns into observations. render() is a flat grey."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, show=lambda frames: frames[-1], space=None, actions=None):
        self.show, self.action_space, self.taken = show, actions or spaces.Discrete(2), []
        self.observation_space = space or space_of(self.reset(seed=0)[0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = [np.zeros((HEIGHT, WIDTH, 3), np.uint8)] * 4
        return self.step(None)[0], {}

    def step(self, action):
        self.taken.append(action)
        self.frames.append(self.np_random.integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8))
        return self.show(self.frames), 0.0, len(self.frames) > 10, False, {}

    def render(self):
        return np.full((HEIGHT, WIDTH, 3), SPECTATOR, np.uint8)


def tried(make, **entry):
    def creator(render_mode=None, **arguments):
        return make(**arguments)

    gymnasium.registry["Own-v0"] = gymnasium.envs.registration.EnvSpec("Own-v0", creator)
    with mock.patch.object(environment_trial, "modules_hash", return_value=""):  # it would parse this file each time
        found = environment_trial.trial(None, "own", Environment(id="Own-v0", **entry), "", AS_IT_IS, 8)
    assert found.error is None
    return found.tried


def seen_and_shown(found):
    """The agent's frame after two steps, and the camera's."""
    env = OwnEnv("own", found, 50)
    env.reset(seed=1), env.step(0)
    return env.step(0)[0].transpose(1, 2, 0), env._env.unwrapped.frames[-1]


LAYOUTS = {
    "grey": lambda f: f[-1][..., 0],
    "grey, one channel": lambda f: f[-1][..., :1],
    "grey, channel first": lambda f: f[-1][None, ..., 0],
    "rgb": lambda f: f[-1],
    "rgb first": lambda f: f[-1].transpose(2, 0, 1),
    "rgba": lambda f: np.dstack([f[-1], np.full((HEIGHT, WIDTH), 255, np.uint8)]),
}
OWN_STACKS = {
    "grey, three first": lambda f: np.stack(f[-3:])[..., 0],
    "grey, three last": lambda f: np.dstack([each[..., 0] for each in f[-3:]]),
    "grey, four last": lambda f: np.dstack([each[..., 0] for each in f[-4:]]),
    "grey, newest first": lambda f: np.stack(f[:-4:-1])[..., 0],
    "rgb stacked": lambda f: np.stack(f[-2:]),
    "rgb joined first": lambda f: np.dstack(f[-3:]).transpose(2, 0, 1),
    "rgb joined, newest first": lambda f: np.dstack(f[:-3:-1]),
}
NESTS = [
    lambda image: image,
    lambda image: {"image": image, "speed": np.zeros(3)},
    lambda image: {"state": np.zeros(9), "pixels": {"top": image}},
    lambda image: (np.zeros(2), {"a.b": image}),
]


@settings(max_examples=120, derandomize=True)
@given(
    layout=st.sampled_from([*LAYOUTS, *OWN_STACKS]),
    nest=st.sampled_from(NESTS),
    floats=st.booleans(),
    stack=st.sampled_from([None, 1, 2, 3, 4, HEIGHT]),
)
def test_the_agent_sees_the_newest_frame_however_it_is_laid_out(layout, nest, floats, stack):
    def make():
        lay_out = (LAYOUTS | OWN_STACKS)[layout]
        env = Camera(lambda frames: nest(lay_out(frames) / 255 if floats else lay_out(frames)))
        return wrappers.FrameStackObservation(env, stack) if stack and layout in LAYOUTS else env

    seen, shown = seen_and_shown(tried(make))
    assert np.array_equal(seen, shown[..., [0, 0, 0]] if layout.startswith("grey") else shown)


SHAPES = st.lists(st.sampled_from([1, 2, 3, 4, 7, 9, 16]), max_size=4).map(tuple)
LEAVES = st.one_of(
    st.builds(
        lambda shape, kind: spaces.Box(*kind[:2], shape, kind[2]),
        SHAPES,
        st.sampled_from([(0, 255, np.uint8), (0, 9, np.uint8), (0, 1, np.float32), (-1, 1, float), (0, 999, int)]),
    ),
    st.builds(spaces.MultiBinary, SHAPES.filter(len)),
    st.sampled_from([spaces.Discrete(3), spaces.Text(4), spaces.MultiDiscrete([2, 3])]),
)
SPACES = st.recursive(
    LEAVES,
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("ab"), parts, min_size=1).map(spaces.Dict),
        parts.map(spaces.Sequence),
    ),
    max_leaves=3,
)


def shapes_in(space):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [
            shape for part in (space.values() if isinstance(space, spaces.Dict) else space) for shape in shapes_in(part)
        ]
    return shapes_in(space.feature_space) if isinstance(space, spaces.Sequence) else [space.shape or ()]


@settings(max_examples=120, derandomize=True)
@given(space=SPACES)
def test_any_space_is_read_or_refused_with_a_setting_and_render_never_replaces_an_image(space):
    def make():
        (own := deepcopy(space)).seed(0)
        return Camera(lambda _: own.sample(), own)

    large = [shape for shape in shapes_in(space) if sum(side >= 8 for side in shape) >= 2]
    try:
        found = tried(make)
    except UserError as error:
        assert any(setting in str(error) for setting in ("`key`", "`axes`", "`pixel_range", "`render: true`"))
        return
    seen, _ = seen_and_shown(found)
    if found.source == "render":
        assert not large and (seen == SPECTATOR).all()
    else:  # noise is no stack, so it can only be one grey or RGB image
        assert len(large) == 1 and np.prod(large[0]) // np.prod([n for n in large[0] if n >= 8]) in (1, 3)


@pytest.mark.parametrize(
    ("show", "words", "entry", "wanted"),
    [
        (lambda f: {"p": {"a": 255 - f[-1], "b": f[-1]}}, "`key` to one of p.a, p.b", {"key": "p.b"}, lambda f: f),
        (lambda f: (255 - f[-1], f[-1]), "`key` to one of 0, 1", {"key": 1}, lambda f: f),
        (lambda f: np.dstack([f[-1], f[-1][..., 0]]), "Set `axes`", {"axes": "hwc"}, lambda f: f),
        (lambda f: np.stack([255 - f[-1], f[-1]]).swapaxes(1, 2), "Set `axes`", {"axes": "twhc"}, lambda f: f),
        (lambda f: f[-1] // 64, "0 to 3, which may be codes", {"pixel_range": [0, 3]}, lambda f: f // 64 * 85),
        (lambda f: f[-1] / 127.5 - 1, "may be codes", {"pixel_range": [-1, 1]}, lambda f: f),
        (lambda f: f[-1][:7, :7] // 64, "may be codes", {"render": True}, lambda f: f * 0 + SPECTATOR),
        (lambda f: f[-1][:5, :5], "a grid of only 5 x 5", {"render": True}, lambda f: f * 0 + SPECTATOR),
        (lambda f: f[-1].ravel(), "`render: true`", {"render": True}, lambda f: f * 0 + SPECTATOR),
    ],
)
def test_a_refusal_names_the_setting_that_settles_it(show, words, entry, wanted):
    with pytest.raises(UserError, match=words):
        tried(lambda: Camera(show))
    seen, shown = seen_and_shown(tried(lambda: Camera(show), **entry))
    assert np.array_equal(seen, wanted(shown))


@pytest.mark.parametrize("stack", [1, 8])
def test_a_state_is_shown_through_render_and_the_result_says_so(stack):
    register({"own": tried(lambda: wrappers.FrameStackObservation(Camera(lambda _: np.zeros(8)), stack))})
    assert "sees own through render()" in OWN_SUITES["own"].caveat(EMULATOR)
    register({"own": tried(Camera)})
    assert not OWN_SUITES["own"].caveat(EMULATOR)


def test_each_whole_number_of_a_box_gets_an_equal_part_of_the_actions():
    env = OwnEnv("own", tried(lambda: Camera(actions=spaces.Box(-128, 127, (1,), np.int8))), 999)
    env.reset(seed=0)
    for action in (-1, *(np.arange(512) + 0.5) / 256 - 1, 1):
        env.step(np.float32([action]))
    taken = Counter(int(each[0]) for each in env._env.unwrapped.taken[2:])
    assert taken == dict.fromkeys(range(-128, 128), 2) | {-128: 3, 127: 3}


class OldApi(Camera):
    def reset(self):
        return np.zeros((HEIGHT, WIDTH), np.uint8)


class Adapter(Camera):
    def __init__(self, engine):
        super().__init__()
        self.engine = engine


SHARED = Camera()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Camera(actions=spaces.Box(-3.4e38, 3.4e38, (1,))), "bounds that they really have"),
        (lambda: Camera(actions=spaces.Box(0, 65504, (1,), np.float16)), "bounds that they really have"),
        (lambda: wrappers.TimeLimit(SHARED, 5), "share one object"),
        (lambda: Adapter(SHARED), "share one object"),
        (lambda: OldApi(space=SHARED.observation_space), "GymV21CompatibilityV0"),
        (lambda: wrappers.ClipReward(gymnasium.make("ALE/SpaceInvaders-v5"), -1, 1), r"built-in.*\[SpaceInvaders\]"),
    ],
)
def test_what_would_be_scored_wrongly_is_refused(make, words):
    with pytest.raises(UserError, match=words):
        tried(make)


class Levels(gymnasium.Env):
    """It is seeded when it is built. An episode of one step pays its level, from 0 to 100."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 255, (HEIGHT, WIDTH), np.uint8)

    def __init__(self, seed=0):
        self.levels = np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        self.level = int(self.levels.integers(101))
        return np.full((HEIGHT, WIDTH), self.level, np.uint8), {}

    def step(self, action):
        return np.full((HEIGHT, WIDTH), 200, np.uint8), self.level, True, False, {}


@pytest.mark.parametrize(
    ("make", "arguments", "seeding"),
    [(Levels, {}, "argument"), (Levels, {"seed": 3}, "skipping"), (lambda: Levels(0), {}, "skipping")],
)
def test_an_environment_that_is_seeded_when_built_is_scored_on_many_levels(make, arguments, seeding):
    register({"own": (found := tried(make, arguments=arguments))})
    evaluator = Evaluator(EMULATOR, Play(episodes=60, epsilon=0), "run")
    scores = [each.score for each in evaluator.play(lambda stacks, *_: np.zeros(len(stacks), int))]
    assert found.seeding == seeding and len(set(scores)) > 25 and np.mean(scores) == pytest.approx(50, abs=12)


def test_an_environment_that_was_read_rightly_keeps_its_names():
    stored = {"observations": AS_IT_IS.model_dump(), "source": "observation", "key": None, "white": 255, "actions": 2}
    released = Tried(entry={"id": "Own-v0"}, continuous=False, repeats=True, **stored)
    entry = {"id": "Own-v0", "arguments": {}, "action_repeat": 1, "clip_rewards": False, "function": ""}
    assert released.content() == stored | entry | {"continuous": False}
    assert tried(Camera) == released


WALK = """import gymnasium, numpy as np
from .rules import PRIZE
class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 255, (16, 16), np.uint8), gymnasium.spaces.Discrete(2)
    def __init__(self, moves_at=0, fails_at=0):
        self.moves_at, self.fails_at = moves_at, fails_at
    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros((16, 16), np.uint8), {}
    def step(self, action):
        self.t += 1
        assert self.t != self.fails_at
        frame = np.full((16, 16), 99 * (self.t > self.moves_at), np.uint8)
        return frame, PRIZE * (self.t == 250), self.t == 250, False, {}
"""


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plans an entry in this process, in a folder with the package `walks`, which registers its class by name."""
    (package := tmp_path / "walks").mkdir()
    (package / "__init__.py").write_text("import gymnasium\ngymnasium.register('Own-v0', 'walks.env:Walk')")
    (package / "env.py").write_text(WALK)
    (package / "rules.py").write_text("PRIZE = 1")
    (tmp_path / "mine.py").write_text("import gymnasium\ndef make(): return gymnasium.make('walks:Own-v0')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(planning, "ask", asking._called)
    monkeypatch.setattr(planning, "CHECKED_STEPS", 260)

    def plan(**entry):
        online = {"methods": ["random"], "scenarios": ["online_ppo"], "games": {"finetune": ["own"]}}
        try:
            return workflow(tmp_path / "results", **online, environments={"own": entry}).study.runs[0].job.name
        finally:
            gymnasium.registry.pop("Own-v0", None)
            for name in ("walks", "walks.env", "walks.rules"):
                sys.modules.pop(name, None)

    return plan


@pytest.mark.parametrize("entry", [{"id": "walks:Own-v0"}, {"make": "mine.py:make"}])
def test_an_edit_that_no_trial_reaches_gives_new_names_however_the_environment_is_named(planned, tmp_path, entry):
    first = planned(**entry)
    (tmp_path / "walks" / "rules.py").write_text("PRIZE = 1  # for the last step")
    assert planned(**entry) == first
    (tmp_path / "walks" / "rules.py").write_text("PRIZE = 50")
    assert planned(**entry) != first


def test_whatever_the_check_fails_stops_a_run(planned):
    planned(id="walks:Own-v0", arguments={"moves_at": 150})
    assert OWN_SUITES["own"].tried.failure is None
    with pytest.raises(UserError, match="its image never changed in 260 random steps"):
        planned(id="walks:Own-v0", arguments={"moves_at": 999})
    planned(id="walks:Own-v0", arguments={"fails_at": 240})
    with pytest.raises(UserError, match="failed in step 240 of an episode: AssertionError"):
        OWN_SUITES["own"].make_env(EMULATOR).reset(seed=0)
